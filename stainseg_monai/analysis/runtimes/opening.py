"""Choose the fastest runtime at hand for a bundle's network."""

import ctypes
import sys
import threading
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from stainseg_monai.analysis.runtimes.on_openvino import OpenVinoRuntime
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.nuclei.assignment import Assignment
from stainseg_monai.nuclei.augmentation import View
from stainseg_monai.nuclei.decoder import Decoder

_OPENING = threading.Lock()  # guards OpenVINO's import and first call, should several analyzers start at once


class Runtime(Protocol):
    """Takes H×W×3 uint8 pixels to the network's C×H×W float32 output, from any thread."""

    description: dict[str, str]

    def __call__(self, rgb: np.ndarray) -> np.ndarray: ...


@runtime_checkable
class DeviceRuntime(Runtime, Protocol):
    """A runtime whose maps arise on another device, which therefore also does the work that follows the network."""

    def mean_over_views(self, rgb: np.ndarray, views: Sequence[View]) -> np.ndarray:
        """The mean of the network's outputs for `views` of the pixels."""

    def assign(
        self,
        rgb: np.ndarray,
        views: Sequence[View],
        decoder: Decoder,
        shape: tuple[int, int],
        tissue: np.ndarray,
        with_maps: bool,
    ) -> tuple[Assignment, np.ndarray | None]:
        """`decoder.assign` on that mean, cropped to the height and width in `shape`; and the mean too, if wanted."""


def open_runtime(bundle: Bundle, device: str, exact: bool, workers: int) -> Runtime:
    """With `exact`, it computes in float32 even where a shorter format would be faster."""
    if device == "cpu" or (device == "auto" and not _has_cuda()):
        with _OPENING:
            return OpenVinoRuntime(bundle, exact, workers)
    from stainseg_monai.analysis.runtimes.on_torch import TorchRuntime
    from stainseg_monai.networks.loading import load_network

    return TorchRuntime(load_network(bundle), device, exact)


def _has_cuda() -> bool:
    # Importing PyTorch takes longer than analysing a tile, so look for the driver first.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    from stainseg_monai.networks.precision import pick_device

    return pick_device("auto").type == "cuda"
