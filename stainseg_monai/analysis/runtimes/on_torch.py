"""Run a network through PyTorch, which is how CUDA devices are used."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stainseg_monai.analysis.runtimes.device_decoding import assign, mean_over_views, unpadded
from stainseg_monai.analysis.runtimes.lanes import Lanes
from stainseg_monai.networks.precision import full_float32, pick_device
from stainseg_monai.nuclei.assignment import Assignment
from stainseg_monai.nuclei.augmentation import View
from stainseg_monai.nuclei.decoder import Decoder

_PIXELS_PER_SLOT = 64  # a seed for every 16 µm² at 0.5 µm/px, which is three times as dense as a lymph node


@dataclass(frozen=True)
class _Predict:
    """The step from a batch of pixels to each tile's float32 maps."""

    network: torch.nn.Module
    dtype: torch.dtype
    exact: bool
    views: Sequence[View] = (View(),)

    def __call__(self, pixels: Tensor) -> list[list[Tensor]]:
        images = pixels.permute(0, 3, 1, 2).to(self.dtype) / 255
        with full_float32() if self.exact else nullcontext():
            return [[maps] for maps in mean_over_views(self._forward, images, self.views)]

    def _forward(self, images: Tensor) -> Tensor:
        return self.network(images.contiguous(memory_format=torch.channels_last)).float()


@dataclass(frozen=True)
class _PredictAndAssign:
    """The step from a batch of pixels and tissue flags to each tile's padded assignment, and its maps if wanted."""

    predict: _Predict
    decoder: Decoder
    shape: tuple[int, int]
    slots: int
    with_maps: bool

    def __call__(self, pixels: Tensor, tissue: Tensor) -> list[list[Tensor]]:
        outputs = []
        for (padded,), flags in zip(self.predict(pixels), tissue, strict=True):
            maps = padded[:, : self.shape[0], : self.shape[1]]
            outputs.append([*assign(self.decoder, maps, flags, self.slots), *([maps] if self.with_maps else [])])
        return outputs


class TorchRuntime:
    """A `DeviceRuntime`. Pixels go to the device as uint8, and the tiles of several threads form batches.

    Args:
        network: is moved to the device.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        exact: compute in float32 without TF32, and each tile alone. cuDNN rounds differently for each size of batch,
            so only then do results not depend on which tiles met.
    """

    def __init__(self, network: torch.nn.Module, device: str, exact: bool) -> None:
        chosen = pick_device(device)
        dtype = torch.float16 if chosen.type == "cuda" and not exact else torch.float32
        network = network.eval().to(chosen, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._predict, self._lanes = _Predict(network, dtype, exact), Lanes(chosen, forms_batches=not exact)
        precision = "f16" if dtype == torch.float16 else "f32"
        self.description = {"runtime": "torch", "device": str(chosen), "precision": precision}

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        return self.mean_over_views(rgb, self._predict.views)

    def mean_over_views(self, rgb: np.ndarray, views: Sequence[View]) -> np.ndarray:
        (maps,) = self._lanes(replace(self._predict, views=views), rgb)
        return maps.copy()  # callers may keep it, and pinned memory is scarce

    def assign(
        self,
        rgb: np.ndarray,
        views: Sequence[View],
        decoder: Decoder,
        shape: tuple[int, int],
        tissue: np.ndarray,
        with_maps: bool,
    ) -> tuple[Assignment, np.ndarray | None]:
        predict, slots = replace(self._predict, views=views), math.ceil(shape[0] * shape[1] / _PIXELS_PER_SLOT)
        while True:
            outputs = self._lanes(_PredictAndAssign(predict, decoder, shape, slots, with_maps), rgb, tissue)
            maps = outputs.pop().copy() if with_maps else None
            if (seeds := outputs[0].item()) <= slots:
                return unpadded(*outputs), maps
            slots = seeds
