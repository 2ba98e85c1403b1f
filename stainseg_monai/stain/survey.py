"""Sort the cells of a tile into glass, tissue, and tissue that cannot be analysed."""

from dataclasses import dataclass

import cv2
import numpy as np

from stainseg_monai.core.geometry import CELL, PixelSize
from stainseg_monai.stain.cells import NEIGHBOURS, SAMPLES_PER_SIDE, cell_means, cell_shares, halved, planar
from stainseg_monai.stain.density import SCANNER_GLASS
from stainseg_monai.stain.focus import blurred_cells
from stainseg_monai.stain.glass import white_balanced
from stainseg_monai.stain.ink import has_ink_hue, inked_cells, is_surely_ink, is_unstained
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import has_tissue, is_tissue, stained_share

# The kinds of cell, which are also the grey levels of tissue.png. Only tissue is above the middle.
GLASS, INK, BLUR, FOLD, TISSUE = 0, 32, 64, 96, 255
EXCLUDED = {"ink": INK, "blur": BLUR, "fold": FOLD}
REACH_CELLS = 4  # no pixel further away than this bears on a cell's kind

_BARE, _MOSTLY_GLASS, _SOLID = 0.1, 0.3, 0.8
_MIN_FOLD_DENSITY, _FOLD_OVER_TYPICAL = 1.2, 1.7


@dataclass(frozen=True)
class Survey:
    """What each cell of the network's grid shows. `kinds` holds `GLASS`, `TISSUE` or a value of `EXCLUDED`."""

    kinds: np.ndarray
    _model_rgb: np.ndarray
    _glass: np.ndarray
    _is_bare: np.ndarray

    @property
    def tissue(self) -> np.ndarray:
        """Flags for the cells in which nuclei are counted."""
        return self.kinds == TISSUE

    def rejects(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Whether each of these pixels is in an excluded cell, in a thin line of ink, or dust on bare glass."""
        cells, colours = (y // CELL, x // CELL), white_balanced(self._model_rgb[y, x], self._glass)
        is_excluded = (self.kinds[cells] != GLASS) & (self.kinds[cells] != TISSUE)
        return is_excluded | is_surely_ink(colours) | (self._is_bare[cells] & is_unstained(colours))


def survey_cells(model_rgb: np.ndarray, sample: ColourSample, pixel_size: PixelSize) -> Survey:
    """Judge H×W×3 pixels on the network's grid against the slide's `sample` and at its own `pixel_size`."""
    half = halved(model_rgb)
    samples = planar(white_balanced(halved(half), sample.glass))
    is_stained = is_tissue(samples)
    share = stained_share(samples, is_stained)
    tissue, ink = has_tissue(share), inked_cells(samples, not sample.is_reddish)
    kinds = tissue * np.uint8(TISSUE)
    if tissue.any():
        kinds[tissue & _folded_cells(samples, sample)] = FOLD
        kinds[blurred_cells(cv2.extractChannel(half, 1), tissue, pixel_size.mean)] = BLUR
        if (is_unclear := tissue & (kinds != TISSUE)).any():  # ink both darkens and lies above the plane of focus
            ink |= is_unclear & has_ink_hue(cell_means(samples), not sample.is_reddish)
        kinds[(kinds == TISSUE) & _overhanging_cells(tissue, cell_shares(is_stained))] = GLASS
    kinds[ink] = INK
    return Survey(kinds, model_rgb, sample.glass, cv2.blur(share, (3, 3)) < _BARE)


def _overhanging_cells(tissue: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Cells on the edge of solid tissue that are mostly glass. Nuclei are still sought there, beside the solid cell."""
    is_at_edge = cv2.erode(tissue.view(np.uint8), NEIGHBOURS) == 0
    return is_at_edge & (coverage < _MOSTLY_GLASS) & (cv2.dilate(coverage, NEIGHBOURS) > _SOLID)


def _folded_cells(samples: np.ndarray, sample: ColourSample) -> np.ndarray:
    """In a fold, even the palest spots are much darker than the slide's typical tissue; between nuclei they are not."""
    limit = SCANNER_GLASS * np.exp(-max(_MIN_FOLD_DENSITY, _FOLD_OVER_TYPICAL * sample.typical_density))
    is_dark = cell_shares(samples[..., 1] < int(np.ceil(limit))) >= 1 - 1 / SAMPLES_PER_SIDE**2
    if not is_dark.any():
        return is_dark
    return cv2.morphologyEx(is_dark.view(np.uint8), cv2.MORPH_OPEN, NEIGHBOURS, borderValue=0) > 0
