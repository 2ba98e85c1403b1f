"""Tell a config's network from the one that the bundle's exports hold, and run any other."""

import numpy as np
import torch
from torch import nn

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.networks.loading import load_network
from stainseg_monai.networks.precision import pick_device
from stainseg_monai.transforms.layout import to_array


def is_own_network(network: nn.Module, bundle: Bundle) -> bool:
    """Whether it has the layers of the network that was exported, and computes the same."""
    own = load_network(bundle)
    if repr(own) != repr(network):
        return False
    device, side = next(network.parameters()).device, bundle.spec.block_px
    image = torch.rand(1, 3, side, 2 * side, generator=torch.Generator().manual_seed(0)).to(device)
    with torch.no_grad():
        return torch.equal(own.to(device)(image), network.eval()(image))


class FloatRuntime:
    """Runs any network on H×W×C values of any range, which the exports cannot take."""

    def __init__(self, network: nn.Module, device: str) -> None:
        self._device = pick_device(device)
        self._network = network.to(self._device).eval()
        self.description = {"runtime": "torch", "device": str(self._device), "precision": "f32"}

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        image = torch.tensor(rgb, device=self._device).permute(2, 0, 1)[None]
        with torch.no_grad():
            return to_array(self._network(image / 255 if rgb.dtype == np.uint8 else image)[0].contiguous())
