"""Tell stained tissue from glass by colour alone, so that dim or tinted glass is still glass."""

from collections.abc import Callable

import cv2
import numpy as np

from stainseg_monai.core.grid import CELL
from stainseg_monai.stain.ink import Ink, may_be_ink

_SAMPLES_PER_CELL = 4
_GLASS_DENSITY, _TISSUE_DENSITY = 0.06, 0.2


def magenta(rgb: np.ndarray) -> np.ndarray:
    """By how many grey levels green is darker than red and blue together."""
    red, green, blue = (rgb[..., channel].astype(np.float32) for channel in range(3))
    return np.sqrt(red * blue) - green


def is_hematoxylin_or_eosin(rgb: np.ndarray) -> np.ndarray:
    """Both stains absorb green most; glass, dust and most ink do not."""
    return magenta(rgb) > 6


def is_tissue(rgb: np.ndarray) -> np.ndarray:
    """H&E colours, and the orange and brown of saffron, blood and pigment."""
    is_warm = rgb[..., 0].astype(np.int16) - np.minimum(rgb[..., 1], rgb[..., 2]) > 30
    return is_hematoxylin_or_eosin(rgb) | is_warm


def away_from_glass(density: np.ndarray) -> np.ndarray:
    """How much of a normalizer's change applies: none on glass, rising to all of it on faint tissue."""
    return ((density - _GLASS_DENSITY) / (_TISSUE_DENSITY - _GLASS_DENSITY)).clip(0, 1)


def _share(model_rgb: np.ndarray, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    columns, rows = model_rgb.shape[1] // CELL, model_rgb.shape[0] // CELL
    size = columns * _SAMPLES_PER_CELL, rows * _SAMPLES_PER_CELL
    samples = test(cv2.resize(model_rgb, size, interpolation=cv2.INTER_LINEAR))
    return cv2.resize(samples.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA)


def tissue_share(model_rgb: np.ndarray) -> np.ndarray:
    """For pixels on the network's grid, the share of each cell that has the colours of tissue."""
    return _share(model_rgb, is_tissue)


def tissue_and_ink(model_rgb: np.ndarray) -> tuple[np.ndarray, Ink]:
    """A flag for each cell with tissue that no ink hides, and the ink."""
    share = tissue_share(model_rgb)
    ink = Ink(model_rgb, _share(model_rgb, may_be_ink), share)
    return has_tissue(share) & ~ink.cells, ink


def has_tissue(share: np.ndarray) -> np.ndarray:
    """Cells with more tissue than one speck of noise gives."""
    return share > 1 / _SAMPLES_PER_CELL**2
