"""Networks. Each returns one tensor. Images are B×3×H×W RGB from 0 to 1, with sides that are multiples of 16."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from stainseg_monai.networks.models import AttCycle, FastNet, TransCycle
from stainseg_monai.networks.residual_unet import ResidualUNet

__all__ = ["AttCycle", "FastNet", "ResidualUNet", "TransCycle", "build_network"]

_ARCHITECTURES = {network.__name__: network for network in (FastNet, AttCycle, TransCycle, ResidualUNet)}


def build_network(architecture: Mapping[str, Any]) -> nn.Module:
    """`architecture` is a class's `name` and its arguments: plain data, which training copies into its bundle."""
    arguments = dict(architecture)
    return _ARCHITECTURES[arguments.pop("name")](**arguments)
