"""Tell stained tissue from glass by colour.

Most tests take pixels whose glass is about neutral; pass those of any other slide through `white_balanced` first.
"""

import numpy as np

from stainseg_monai.stain.cells import SAMPLES_PER_SIDE, cell_shares, halved, planar
from stainseg_monai.stain.density import SCANNER_GLASS
from stainseg_monai.stain.glass import white_balanced

_PALEST_GREEN, _STRONG_GREEN = int(SCANNER_GLASS) - 12, int(SCANNER_GLASS) - 45
_GLASS_DENSITY, _TISSUE_DENSITY = 0.06, 0.14


def magenta(rgb: np.ndarray) -> np.ndarray:
    """By how many grey levels green is darker than red and blue together."""
    red, green, blue = (rgb[..., channel].astype(np.float32) for channel in range(3))
    return np.sqrt(red * blue) - green


def is_hematoxylin_or_eosin(rgb: np.ndarray) -> np.ndarray:
    """Both stains absorb green most; glass, dust and most ink do not."""
    return (magenta(rgb) > 6) & (rgb[..., 1] < _PALEST_GREEN)


def is_plainly_glass(rgb: np.ndarray, glass: np.ndarray) -> bool:
    """A quick test of H×W×3 pixels as scanned: whether under 1% of them are dark enough to be stained."""
    green = rgb[::4, ::4, 1]
    return bool(np.count_nonzero(green <= int(_PALEST_GREEN / SCANNER_GLASS * glass[1])) < 0.01 * green.size)


def is_tissue(rgb: np.ndarray) -> np.ndarray:
    """H&E colours, and the orange and brown of saffron, blood and pigment."""
    is_warm = rgb[..., 0].astype(np.int16, copy=False) - np.minimum(rgb[..., 1], rgb[..., 2]) > 30
    return is_hematoxylin_or_eosin(rgb) | is_warm


def away_from_glass(density: np.ndarray) -> np.ndarray:
    """How much of a normalizer's change applies: none on glass, rising to all of it on faint tissue."""
    return ((density - _GLASS_DENSITY) / (_TISSUE_DENSITY - _GLASS_DENSITY)).clip(0, 1)


def stained_share(samples: np.ndarray, is_stained: np.ndarray) -> np.ndarray:
    """The share of each cell that is tissue, from white-balanced samples and their `is_tissue`.

    Faint samples count a quarter, so that a lone nucleus makes a cell tissue and noise on glass does not.
    """
    is_strong = samples[..., 1] < _STRONG_GREEN
    return cell_shares(is_stained * (1 + 3 * is_strong.view(np.uint8))) / 4


def has_tissue(share: np.ndarray) -> np.ndarray:
    """Cells with at least two strong samples, or half covered with faint tissue."""
    return share >= 2 / SAMPLES_PER_SIDE**2


def tissue_cells(model_rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """A flag for each cell with tissue, for H×W×3 pixels on the network's grid."""
    samples = planar(white_balanced(halved(halved(model_rgb)), glass))
    return has_tissue(stained_share(samples, is_tissue(samples)))
