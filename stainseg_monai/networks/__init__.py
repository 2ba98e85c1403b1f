"""Networks. Each takes B×3×H×W RGB from 0 to 1, with sides that are multiples of 16, and returns one tensor."""

from collections.abc import Mapping
from typing import Any

from stainseg_monai.networks.models import AttCycle, EncoderDecoders, FastNet, TransCycle

__all__ = ["AttCycle", "FastNet", "TransCycle", "build_network"]

_ARCHITECTURES = {network.__name__: network for network in (FastNet, AttCycle, TransCycle)}


def build_network(architecture: Mapping[str, Any]) -> EncoderDecoders:
    """`architecture` is a class's `name` and its arguments: plain data, which training copies into its bundle."""
    arguments = dict(architecture)
    return _ARCHITECTURES[arguments.pop("name")](**arguments)
