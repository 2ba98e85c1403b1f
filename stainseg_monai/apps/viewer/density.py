"""The density map that stands for the outlines when the view is zoomed out."""

import base64
from collections.abc import Sequence
from typing import Any

import cv2
import imagecodecs
import numpy as np
from PIL import ImageColor

from stainseg_monai.core.geometry import Box, PixelSize

# From dark to light, and without the purples and pinks of H&E.
RAMP = ("#0b4fff", "#00a6c8", "#00d97e", "#b6f000", "#fff200")
_MIN_CELL_UM, _MAX_CELLS = 12, 1024
_SMOOTHING_UM = 24
_SPARSE_SHARE = 0.2  # of the highest density; below it the map fades, so that glass stays clear


class DensityMap:
    """Nuclei at `x`, `y` (level-0 pixels), counted on a grid and smoothed."""

    def __init__(self, x: np.ndarray, y: np.ndarray, bounds: Box, pixel_size: PixelSize) -> None:
        self._cell_px = max(round(_MIN_CELL_UM / pixel_size.mean), -(-max(bounds.shape) // _MAX_CELLS))
        self._shape = rows, columns = tuple(-(-side // self._cell_px) for side in bounds.shape)
        row, column = ((place / self._cell_px).astype(np.int32) for place in (y, x))
        self._cells = row.clip(0, rows - 1) * columns + column.clip(0, columns - 1)
        self._sigma = max(_SMOOTHING_UM / (self._cell_px * pixel_size.mean), 0.8)
        self._cell_mm2 = self._cell_px**2 * pixel_size.area / 1e6
        self._density = self._per_mm2()
        occupied = self._density.ravel()[self._cells[:: len(x) // 100_000 + 1]]
        self._highest = float(np.percentile(occupied, 99)) if len(x) else 1.0

    def by_density(self) -> dict[str, Any]:
        return {**self._picture(_on_ramp(self._density / self._highest)), "range": [0, self._highest]}

    def by_type(self, types: np.ndarray, colours: Sequence[str]) -> dict[str, Any]:
        """A blend of the types' colours. Squared densities let a clear majority show, and an even mix look mixed."""
        weights = np.dstack([self._per_mm2(types == code) ** 2 for code in range(len(colours))])
        blend = weights @ np.array([ImageColor.getrgb(colour) for colour in colours], np.float32)
        return self._picture((blend / np.maximum(weights.sum(axis=2, keepdims=True), 1e-6)).astype(np.uint8))

    def by_mean(self, values: np.ndarray, low: float, high: float) -> dict[str, Any]:
        """The local mean of a measurement, which has no NaN."""
        mean = self._per_mm2(values) / np.maximum(self._density, 1e-6)
        return {**self._picture(_on_ramp((mean - low) / (high - low))), "range": [low, high]}

    def _per_mm2(self, weights: np.ndarray | None = None) -> np.ndarray:
        sums = np.bincount(self._cells, weights, np.prod(self._shape)).reshape(self._shape).astype(np.float32)
        return cv2.GaussianBlur(sums / self._cell_mm2, (0, 0), self._sigma, borderType=cv2.BORDER_REFLECT)

    def _picture(self, rgb: np.ndarray) -> dict[str, Any]:
        opacity = (self._density / (self._highest * _SPARSE_SHARE)).clip(0, 1) * 255
        png = imagecodecs.png_encode(np.dstack([rgb, opacity.astype(np.uint8)]), level=1)
        size = [cells * self._cell_px for cells in self._shape[::-1]]
        return {"picture": f"data:image/png;base64,{base64.b64encode(png).decode()}", "size": size}


def _on_ramp(share: np.ndarray) -> np.ndarray:
    stops = np.array([ImageColor.getrgb(colour) for colour in RAMP])
    steps = np.linspace(0, len(RAMP) - 1, 256)
    table = np.column_stack([np.interp(steps, range(len(RAMP)), channel) for channel in stops.T]).astype(np.uint8)
    return table[(share.clip(0, 1) * 255).astype(np.uint8)]
