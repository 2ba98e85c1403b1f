"""Choose the fastest runtime at hand for a bundle's network."""

import ctypes
import sys
import threading
from typing import Protocol

import numpy as np

from stainseg_monai.analysis.runtimes.on_openvino import OpenVinoRuntime
from stainseg_monai.core.bundle import Bundle

_OPENING = threading.Lock()  # guards OpenVINO's import and first call, should several analyzers start at once


class Runtime(Protocol):
    """Takes H×W×3 uint8 pixels to the network's C×H×W float32 output, from any thread."""

    description: dict[str, str]

    def __call__(self, rgb: np.ndarray) -> np.ndarray: ...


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
