"""Find tissue that is out of focus: it has coarse structure, but lacks the fine detail that goes with it."""

import cv2
import numpy as np

from stainseg_monai.core.grid import CELL
from stainseg_monai.stain.cells import NEIGHBOURS, cell_means, halved

# Fine over coarse contrast. Sharp tissue gives 0.3 to 1, a Gaussian blur of 1 µm about 0.2, and one of 2 µm 0.12.
_BLURRED, _SOFT = 0.17, 0.35
_NOISE, _FEATURELESS = 2.5, 7.0  # contrasts, in grey levels


def blurred_cells(green: np.ndarray, tissue: np.ndarray, mpp: float) -> np.ndarray:
    """Flags for the cells in a blurred area at least three cells wide.

    Args:
        green: the green channel at half the resolution of the network's grid.
        tissue: a flag for each cell with tissue.
        mpp: the image's own pixel size in µm. Beyond 1 µm, sharp tissue has less fine detail too.
    """
    fine = np.maximum(_detail_energy(green, CELL // 2) - _NOISE**2, 0) * max(mpp, 1) ** 2
    eighth = halved(halved(green))
    coarse = _detail_energy(eighth, CELL // 8)
    # Heavy blur leaves structure only at the scale of whole cells.
    coarse = np.maximum(coarse, _detail_energy(halved(eighth), 1) * (fine == 0))
    is_soft = fine <= _SOFT**2 * coarse
    candidates = cv2.erode((is_soft & tissue).view(np.uint8), NEIGHBOURS, borderValue=0)
    if not candidates.any():
        return candidates.view(bool)
    fine_around, coarse_around = cv2.blur(fine, (3, 3)), cv2.blur(coarse, (3, 3))
    is_blurred = (fine_around < _BLURRED**2 * coarse_around) & (coarse_around > _FEATURELESS**2)
    seeds = candidates & is_blurred
    is_at_edge = cv2.erode(tissue.view(np.uint8), NEIGHBOURS) == 0  # where the outline may be the only detail
    return (cv2.dilate(seeds, np.ones((5, 5), np.uint8)) > 0) & tissue & (is_soft | is_at_edge)


def _detail_energy(plane: np.ndarray, per_side: int) -> np.ndarray:
    detail = cv2.Laplacian(plane, cv2.CV_16S).astype(np.float32)
    return cell_means(np.square(detail, out=detail), per_side)
