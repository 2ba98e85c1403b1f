"""Build a bundle's network and give it its weights."""

import pickle
from pathlib import Path
from typing import TypeVar, cast

import torch
import yaml
from torch import nn

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks import build_network
from stainseg_monai.networks.models import EncoderDecoders

Network = TypeVar("Network", bound=nn.Module)
_USUAL_NETWORK_DEF = {"_target_": "stainseg_monai.networks.build_network", "architecture": "@architecture"}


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
    """The bundle's trained network, in evaluation mode."""
    network = _users_network(bundle)
    return cast(
        EncoderDecoders, load_weights(build_network(bundle.architecture) if network is None else network, bundle)
    )


def _users_network(bundle: Bundle) -> nn.Module | None:
    """The `network_def` of the bundle's inference config, if its user has replaced ours."""
    file = bundle.root / "configs" / "inference.yaml"
    config = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    if config.get("network_def", _USUAL_NETWORK_DEF) == _USUAL_NETWORK_DEF:
        return None
    from monai.bundle import ConfigParser  # takes seconds, which a run on a GPU need not spend

    if bundle.format == 1:  # its imports name modules that have moved
        config["imports"] = [line for line in config["imports"] if not line.startswith("$from stainseg_monai")]
    return ConfigParser({**config, "bundle_root": str(bundle.root)}).get_parsed_content("network_def")
