"""Networks. Each takes B×3×H×W RGB from 0 to 1, with sides that are multiples of 16, and returns one tensor."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from stainseg_monai.networks.fast import FastNet

__all__ = ["FastNet", "build_network"]

_ARCHITECTURES = {network.__name__: network for network in (FastNet,)}


def build_network(architecture: Mapping[str, Any]) -> nn.Module:
    """`architecture` is a class's `name` and its arguments: plain data, which training copies into its bundle."""
    arguments = dict(architecture)
    return _ARCHITECTURES[arguments.pop("name")](**arguments)
