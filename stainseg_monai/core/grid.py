"""The network's pixel grid, laid over an image of any pixel size."""

from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.core.geometry import CELL, Box, PixelSize

__all__ = ["CELL", "ModelGrid"]

# Up to this many image pixels a cell, bilinear sampling misses next to nothing that a scanner's optics resolve. It is
# nine times as fast as OpenCV's averaging over areas, and at exactly 2:1 the two are the same.
_MAX_BILINEAR_SIDE = 38


class ModelGrid(NamedTuple):
    """Cells anchored at the image's origin, each `x` by `y` whole image pixels.

    Rounding a cell to whole pixels moves the network's spacing a little (by 3% at most up to 0.5 µm/px).
    In return a window of whole cells resamples to the same values wherever it is cut.
    """

    x: int
    y: int

    @classmethod
    def over(cls, pixel_size: PixelSize, model_mpp: float) -> "ModelGrid":
        return cls(*(max(1, round(CELL * model_mpp / side)) for side in pixel_size))

    def cells(self, box: Box) -> Box:
        """The cells that a box of image pixels touches, counted from the origin."""
        left, top, right, bottom = box.snap(self.x, self.y)
        return Box(left // self.x, top // self.y, right // self.x, bottom // self.y)

    def to_model(self, rgb: np.ndarray) -> np.ndarray:
        """Resample pixels that start on a cell's corner, mirroring the far edges to fill the last cells."""
        height, width = rgb.shape[:2]
        padded = Box(0, 0, width, height).snap(self.x, self.y)
        halves = self == (2 * CELL, 2 * CELL) or min(self) > _MAX_BILINEAR_SIDE
        if halves and not (self.x % 2 or self.y % 2):
            if height % 2 or width % 2:
                rgb = cv2.copyMakeBorder(rgb, 0, padded.height - height, 0, padded.width - width, cv2.BORDER_REFLECT)
            # Halving before mirroring gives the same pixels, for a quarter of the copying.
            half = cv2.resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2), interpolation=cv2.INTER_AREA)
            return ModelGrid(self.x // 2, self.y // 2).to_model(half)
        if padded.shape != (height, width):
            rgb = cv2.copyMakeBorder(rgb, 0, padded.height - height, 0, padded.width - width, cv2.BORDER_REFLECT)
        if self == (CELL, CELL):
            return rgb
        size = padded.width // self.x * CELL, padded.height // self.y * CELL
        shrinking = cv2.INTER_LINEAR if max(self) <= _MAX_BILINEAR_SIDE else cv2.INTER_AREA
        return cv2.resize(rgb, size, interpolation=shrinking if min(self) >= CELL else cv2.INTER_CUBIC)

    def to_image(self, plane: np.ndarray) -> np.ndarray:
        """Resample a network-sized map to the image's spacing; the mirrored edges are still on it."""
        if self == (CELL, CELL):
            return plane
        size = plane.shape[1] // CELL * self.x, plane.shape[0] // CELL * self.y
        return cv2.resize(plane, size, interpolation=cv2.INTER_LINEAR)

    def labels_to_image(self, labels: np.ndarray) -> np.ndarray:
        """The same for ids: each image pixel takes the id that lies under its centre."""
        if self == (CELL, CELL):
            return labels
        if self == (2 * CELL, 2 * CELL):
            return cv2.resize(labels, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        # In whole numbers. OpenCV's rounding depends on the array's size, so outlines would depend on the tile size.
        rows, columns = (
            (2 * np.arange(length // CELL * side) + 1) * CELL // (2 * side)
            for length, side in zip(labels.shape, (self.y, self.x), strict=True)
        )
        return labels.take(columns, axis=1).take(rows, axis=0)
