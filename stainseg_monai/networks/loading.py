"""Build a bundle's network from its config and weights."""

import pickle
from pathlib import Path

import torch
from monai.bundle import ConfigParser

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks.models import EncoderDecoders


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise StainsegError(f"{path}: cannot be read as weights; train the bundle or copy it again") from error


def load_network(bundle: Bundle) -> EncoderDecoders:
    parser = ConfigParser()
    parser.read_config(bundle.root / "configs" / "inference.yaml")
    parser.read_meta(bundle.metadata)
    parser["bundle_root"] = str(bundle.root)
    network = parser.get_parsed_content("network_def")
    try:
        network.load_state_dict(read_weights(bundle.weights))
    except RuntimeError as error:
        raise StainsegError(f"{bundle.weights}: not weights for this bundle's network; use its own") from error
    return network.eval()
