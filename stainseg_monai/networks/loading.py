"""Build a bundle's network and give it its weights."""

import pickle
from pathlib import Path
from typing import TypeVar, cast

import torch
from torch import nn

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks import build_network
from stainseg_monai.networks.models import EncoderDecoders

Network = TypeVar("Network", bound=nn.Module)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise StainsegError(f"{path}: cannot be read as weights; train the bundle or copy it again") from error


def load_weights(network: Network, bundle: Bundle) -> Network:
    """Give `network` the bundle's weights, and return it in evaluation mode. One without weights is left as it is."""
    try:
        if network.state_dict():
            network.load_state_dict(read_weights(bundle.weights))
    except RuntimeError as error:
        raise StainsegError(f"{bundle.weights}: not weights for this bundle's network; use its own") from error
    return network.eval()


def load_network(bundle: Bundle) -> EncoderDecoders:
    """The bundle's trained network. None of its configs is run."""
    return cast(EncoderDecoders, load_weights(build_network(bundle.architecture), bundle))
