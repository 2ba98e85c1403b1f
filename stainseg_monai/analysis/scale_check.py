"""Tell from the nuclei whether an image's pixel size is wrong."""

import numpy as np

from stainseg_monai.analysis.detector import Detector
from stainseg_monai.analysis.guidance import is_seen_whole, tissue_mosaic
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.core.geometry import CELL, Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.nuclei.decoder import Placement
from stainseg_monai.stain.cells import halved

_NETWORK_GRID = ModelGrid(CELL, CELL)
_COMPARABLE, _FEW_NUCLEI, _MANY_NUCLEI = 5, 20, 60
# A few nuclei may all be of one odd kind, so their median area gets more room.
_PLAUSIBLE_UM2_OF_FEW, _PLAUSIBLE_UM2_OF_MANY = (11, 75), (11.5, 55)
_FINEST_TO_DOUBT_MPP = 0.4  # half of anything finer is hardly ever scanned
_PATCHES, _PATCH_CELLS = 16, 6
_CLEAR_GAIN = 0.01  # at the right pixel size, the gain in confidence is about -0.08


def contradicts_pixel_size(analysis: SlideAnalysis, nuclei: int, median_area_um2: float | None) -> bool:
    """Whether the nuclei are implausibly small or large, or are found more surely at half the pixel size."""
    if median_area_um2 is None or nuclei < _FEW_NUCLEI or analysis.sample.is_blank:
        return False
    smallest, largest = _PLAUSIBLE_UM2_OF_MANY if nuclei >= _MANY_NUCLEI else _PLAUSIBLE_UM2_OF_FEW
    if not smallest <= median_area_um2 <= largest:
        return True
    is_in_doubt = nuclei >= _MANY_NUCLEI and analysis.pixel_size.mean >= _FINEST_TO_DOUBT_MPP
    return is_in_doubt and _gain_at_half_size(analysis) > _CLEAR_GAIN


def _gain_at_half_size(analysis: SlideAnalysis) -> float:
    """The network breaks up nuclei that are far too large. Their areas look plausible, but it is unsure of them."""
    detector, slide, sample, grid = analysis.analyzer.detector, analysis.slide, analysis.sample, analysis.grid
    is_small = is_seen_whole(slide.bounds, grid, _PATCHES)
    if is_small and analysis.whole:
        model_rgb, maps = analysis.whole.network_input, analysis.whole.maps
    else:
        scanned = (
            grid.to_model(slide.read(slide.bounds))
            if is_small
            else tissue_mosaic(slide, sample, grid, _PATCHES, _PATCH_CELLS)
        )
        maps = detector.infer(model_rgb := analysis.standardize(scanned))
    as_stated = _confidences(detector, maps)
    at_half = _confidences(detector, detector.infer(_NETWORK_GRID.to_model(halved(model_rgb))))
    return float(at_half.mean() - as_stated.mean()) if min(len(as_stated), len(at_half)) >= _COMPARABLE else 0.0


def _confidences(detector: Detector, maps: np.ndarray) -> np.ndarray:
    height, width = maps.shape[1:]
    everywhere, pixel_size = np.ones((height // CELL, width // CELL), bool), PixelSize.stated(detector.spec.mpp)
    placement = Placement(_NETWORK_GRID, pixel_size, Box(0, 0, width, height), everywhere)
    return detector.decode(maps, placement)["confidence"]
