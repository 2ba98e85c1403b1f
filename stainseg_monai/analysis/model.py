"""A bundle's network, ready to run on pixels."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np

from stainseg_monai.analysis.runtimes.opening import Runtime, open_runtime
from stainseg_monai.analysis.tiling import default_workers
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.options import Options


class Model:
    """A network with its facts. It is compiled on first use, so making one costs next to nothing.

    Args:
        bundle: holds the weights and the metadata.
        options: give the device, the precision and the number of workers.
    """

    def __init__(self, bundle: Bundle, options: Options) -> None:
        self.bundle, self.options = bundle, options
        self.spec = bundle.spec

    def __getstate__(self) -> dict[str, Any]:
        """Another process compiles the network again, for its own hardware."""
        return {name: value for name, value in vars(self).items() if name != "runtime"}

    @cached_property
    def runtime(self) -> Runtime:
        options = self.options
        return open_runtime(
            self.bundle, options.device, options.precision == "f32", options.workers or default_workers()
        )

    @property
    def id(self) -> str:
        """Changes whenever the network's results would, whatever its files are called."""
        return f"{self.bundle.checksum} {self.spec}"

    def infer(self, model_rgb: np.ndarray) -> np.ndarray:
        """The C×H×W float32 output for H×W×3 uint8 pixels on the network's grid, of any height and width."""
        height, width = model_rgb.shape[:2]
        return np.ascontiguousarray(self._run(self._padded(model_rgb))[:, :height, :width])

    def _padded(self, model_rgb: np.ndarray) -> np.ndarray:
        """Mirrored at the bottom and the right, up to a multiple of the network's stride."""
        below, beside = (-side % self.spec.stride_px for side in model_rgb.shape[:2])
        return cv2.copyMakeBorder(model_rgb, 0, below, 0, beside, cv2.BORDER_REFLECT) if below or beside else model_rgb

    def _run(self, model_rgb: np.ndarray) -> np.ndarray:
        return self.runtime(model_rgb)
