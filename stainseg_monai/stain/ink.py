"""Tell marker ink from stain, by its colour and by how far that colour reaches. Pixels are white-balanced."""

import cv2
import numpy as np

from stainseg_monai.stain.cells import NEIGHBOURS, SAMPLES_PER_SIDE, cell_shares
from stainseg_monai.stain.density import SCANNER_GLASS
from stainseg_monai.stain.glass import PADDING_LEVEL

_SOLID = 0.9
# A thin film of ink has the hue of some tissue, but not its texture: only what lies under it interrupts it.
_SMOOTH, _FILM_LEVEL, _FILM_SHARE = 10, int(SCANNER_GLASS) - 20, 0.4
_FEWEST_IN_A_STROKE = _SOLID * _FILM_SHARE * SAMPLES_PER_SIDE**2  # samples, as in one cell


def _channels(rgb: np.ndarray) -> list[np.ndarray]:
    return [rgb[..., channel].astype(np.int16, copy=False) for channel in range(3)]


def may_be_ink(rgb: np.ndarray) -> np.ndarray:
    """Green, blue, red or black, but not black padding. A few pixels of a nucleus or of blood pass too."""
    red, green, blue = _channels(rgb)
    brightest = np.maximum(np.maximum(red, green), blue)
    is_navy = (red <= green + 4) & (blue > red + 70) & (red < 80)
    is_red = (red > green + 110) & (red > blue + 100) & (green < 100)
    is_black = (brightest < 70) & (brightest > PADDING_LEVEL) & (brightest - np.minimum(red, green) < 12)
    return (green > red + 20) | is_navy | is_red | is_black


def is_surely_ink(rgb: np.ndarray) -> np.ndarray:
    """Colours that no nucleus has."""
    red, green, blue = _channels(rgb)
    brightest = np.maximum(np.maximum(red, green), blue)
    is_blue = (blue > red + 110) & (red <= green) & (red < 60)
    return (green > red + 45) | is_blue | (red > np.maximum(green, blue) + 140) | (brightest < 12)


def is_unstained(rgb: np.ndarray) -> np.ndarray:
    """Grey or brown, as dust is."""
    red, green, blue = _channels(rgb)
    return np.minimum(red, blue) < green + 8


def has_ink_hue(rgb: np.ndarray, red_too: bool = True) -> np.ndarray:
    """The hue of thin green, blue or red ink, as at a stroke's rim. On some slides, all the tissue has that red."""
    red, green, blue = _channels(rgb)
    is_red = (red > green + 12) & (4 * (blue - green) < red - green) & (red > int(SCANNER_GLASS) // 2)
    return (is_red & red_too) | (green > red + 6)


def inked_cells(samples: np.ndarray, red_too: bool = True) -> np.ndarray:
    """Flags for the cells in a stroke, from 4×4 samples of each. `red_too` is as for `has_ink_hue`."""
    is_solid, has_hue = may_be_ink(samples), has_ink_hue(samples, red_too)
    if np.count_nonzero(is_solid | has_hue) < _FEWEST_IN_A_STROKE:
        return np.zeros(np.floor_divide(has_hue.shape, SAMPLES_PER_SIDE), bool)
    is_smooth = np.abs(cv2.Laplacian(samples[..., 1].astype(np.uint8), cv2.CV_16S)) < _SMOOTH
    is_film = has_hue & is_smooth & (np.minimum(samples[..., 0], samples[..., 1]) < _FILM_LEVEL)
    share = np.maximum(cell_shares(is_solid), cell_shares(is_film) / _FILM_SHARE)
    # Three cells, or 24 µm, are wider than any nucleus. The last step takes in the stroke's rim.
    solid = cv2.morphologyEx((share >= _SOLID).view(np.uint8), cv2.MORPH_OPEN, NEIGHBOURS)
    return (cv2.dilate(solid, NEIGHBOURS) > 0) & (share > 0)


def beside_strokes(coarse: np.ndarray) -> np.ndarray | None:
    """Flags for the pixels in or near a patch of ink seven pixels wide, or None if there is no such patch.

    A stroke's rim mixes ink with what lies under it, so all of a like hue goes with it.
    """
    if np.count_nonzero(is_ink := may_be_ink(coarse)) < 7 * 7:
        return None
    solid = cv2.erode(is_ink.view(np.uint8), np.ones((7, 7), np.uint8), borderValue=0)
    if not solid.any():
        return None
    rims = cv2.morphologyEx(has_ink_hue(coarse).view(np.uint8), cv2.MORPH_OPEN, NEIGHBOURS)
    return (cv2.dilate(solid, np.ones((13, 13), np.uint8)) | cv2.dilate(rims, np.ones((5, 5), np.uint8))) > 0
