"""Build a bundle's network from its config and weights."""

import pickle
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch import nn

from stainseg_monai.errors import StainsegError
from stainseg_monai.io.bundle import Bundle


def load_weights(network: nn.Module, path: str | Path) -> nn.Module:
    try:
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        cause = " ".join(str(error).split())[:160]
        raise StainsegError(f"{path}: not weights for this network ({cause}); use the bundle's own") from error
    return network


def load_network(bundle: Bundle) -> nn.Module:
    parser = ConfigParser()
    parser.read_config(bundle.root / "configs" / "inference.yaml")
    parser.read_meta(bundle.metadata)
    parser["bundle_root"] = str(bundle.root)
    return load_weights(parser.get_parsed_content("network_def"), bundle.weights).eval()


def starting_from(network: nn.Module, bundle: Bundle | None) -> nn.Module:
    return load_weights(network, bundle.weights) if bundle else network
