"""Convert between an image as it is stored and the upright image that its EXIF or TIFF orientation describes."""

from typing import NamedTuple, Self

import numpy as np

from stainseg_monai.core.geometry import Box


class Orientation(NamedTuple):
    """The steps that turn stored pixels upright, in this order."""

    transposes: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @classmethod
    def of_tag(cls, tag: object) -> Self:
        """From the tag's value, 1 to 8. Any other value means upright."""
        return cls(tag in (5, 6, 7, 8), tag in (2, 3, 6, 7), tag in (3, 4, 7, 8))

    def swapped(self, x: float, y: float) -> tuple:
        """A pair of lengths along the axes of one frame, for the other frame."""
        return (y, x) if self.transposes else (x, y)

    def turn(self, stored: np.ndarray) -> np.ndarray:
        if not any(self):
            return stored
        pixels = stored.swapaxes(0, 1) if self.transposes else stored
        return np.ascontiguousarray(pixels[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1])

    def to_stored(self, points: np.ndarray, upright: Box) -> np.ndarray:
        """N×2 (x, y) points of the upright image, whose bounds are `upright`, in the stored one."""
        points = self._flipped(points, upright)
        return np.ascontiguousarray(points[:, ::-1]) if self.transposes else points

    def to_upright(self, points: np.ndarray, upright: Box) -> np.ndarray:
        return self._flipped(points[:, ::-1] if self.transposes else points, upright)

    def stored_box(self, box: Box, upright: Box) -> Box:
        return _box_of(self.to_stored(np.reshape(box, (2, 2)), upright)) if any(self) else box

    def upright_box(self, box: Box, upright: Box) -> Box:
        return _box_of(self.to_upright(np.reshape(box, (2, 2)), upright))

    def _flipped(self, points: np.ndarray, upright: Box) -> np.ndarray:
        return np.where((self.flips_x, self.flips_y), np.array(upright[2:], points.dtype) - points, points)


def _box_of(corners: np.ndarray) -> Box:
    return Box(*np.sort(corners, axis=0).ravel().tolist())
