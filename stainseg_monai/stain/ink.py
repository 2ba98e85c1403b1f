"""Tell marker ink from stain, by its colour and by how far that colour reaches unbroken."""

import cv2
import numpy as np

from stainseg_monai.core.grid import CELL

_SOLID, _BARE, _STEP = 0.9, 0.1, 8
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def _channels(rgb: np.ndarray) -> tuple[np.ndarray, ...]:
    red, green, blue = (rgb[..., channel].astype(np.int16) for channel in range(3))
    return red, green, blue, np.maximum(np.maximum(red, green), blue)


def may_be_ink(rgb: np.ndarray) -> np.ndarray:
    """Green, blue, red or black. A few pixels of a nucleus or of blood have such colours too."""
    red, green, blue, brightest = _channels(rgb)
    is_navy = (red <= green + 4) & (blue > red + 70) & (red < 80)
    is_red = (red > green + 110) & (red > blue + 100) & (green < 100)
    is_black = (brightest < 70) & (brightest - np.minimum(red, green) < 12)
    return (green > red + 20) | is_navy | is_red | is_black


def _is_surely_ink(rgb: np.ndarray) -> np.ndarray:
    red, green, blue, brightest = _channels(rgb)
    is_blue = (blue > red + 110) & (red <= green) & (red < 60)
    return (green > red + 45) | is_blue | (red > np.maximum(green, blue) + 140) | (brightest < 12)


def beside_strokes(rgb: np.ndarray) -> np.ndarray | None:
    """The pixels in or near a patch of ink 56 pixels wide, or None if there is none."""
    if min(rgb.shape[:2]) < 7 * _STEP:
        return None
    solid = cv2.erode(may_be_ink(rgb[::_STEP, ::_STEP]).view(np.uint8), np.ones((7, 7), np.uint8), borderValue=0)
    if not solid.any():
        return None
    near = cv2.dilate(solid, np.ones((13, 13), np.uint8))
    return cv2.resize(near, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0


class Ink:
    """The ink on pixels of the network's grid. `share` is how much of each cell `may_be_ink`.

    `tissue_share` is how much of it has the colours of tissue.
    """

    def __init__(self, model_rgb: np.ndarray, share: np.ndarray, tissue_share: np.ndarray) -> None:
        self._rgb, self._is_glass = model_rgb, cv2.blur(tissue_share, (3, 3)) < _BARE
        # Three cells, or 24 µm, are wider than any nucleus. The last step takes in the stroke's rim.
        solid = cv2.morphologyEx((share >= _SOLID).view(np.uint8), cv2.MORPH_OPEN, _NEIGHBOURS)
        self.cells = (cv2.dilate(solid, _NEIGHBOURS) > 0) & (share > 0)

    def at(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Whether each pixel is in a stroke, in a thinner line of a colour that no nucleus has, or dust on glass."""
        cells, (red, green, blue, _) = (y // CELL, x // CELL), _channels(self._rgb[y, x])
        is_dust = self._is_glass[cells] & (np.minimum(red, blue) < green + 8)
        return self.cells[cells] | _is_surely_ink(self._rgb[y, x]) | is_dust
