"""How much of a tile is tissue, and how much of that cannot be analysed."""

from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.region_areas import AreaSamples
from stainseg_monai.analysis.tiling import Tile
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.annotations.regions import Region
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.survey import EXCLUDED, GLASS, TISSUE, Survey, survey_cells

__all__ = ["MAX_COUNTING_MPP", "Cover", "Survey", "check_countable", "survey_cells"]

MAX_COUNTING_MPP = 1.1  # beyond it, counts or areas are wrong by over 5%; see benchmarks/flags.py


def check_countable(slide: Slide, pixel_size: PixelSize) -> None:
    """Refuse an image whose pixels are too coarse for its nuclei to be counted."""
    if pixel_size.mean > MAX_COUNTING_MPP:
        raise StainsegError(
            f"{slide.name}: at {pixel_size.mean:.3g} µm/px it is too coarse to count nuclei in, as the limit is "
            f"{MAX_COUNTING_MPP}; give a scan at 10× or more, or use `stainseg normalize` for the stain alone"
        )


class Cover(NamedTuple):
    """What lies in a tile, as far as it is in the region.

    Args:
        kinds: for each cell of the tile's window, its kind as `stain.survey` numbers them.
        tissue_mm2: the area of the tile's interior in which nuclei are counted.
        excluded_mm2: the area of it that is left out, under the name of each reason.
        searched_mm2: the area of it that is in the region.
    """

    kinds: np.ndarray
    tissue_mm2: float
    excluded_mm2: dict[str, float]
    searched_mm2: float

    @classmethod
    def of(cls, survey: Survey, tile: Tile, grid: ModelGrid, pixel_size: PixelSize, region: Region | None) -> "Cover":
        if region:
            samples = AreaSamples.of(tile, grid, region)
            inside = region.contains(samples.x, samples.y)
            measured, pixels = survey.kinds.ravel()[samples.cells], samples.pixels * inside
            is_searched = np.bincount(samples.cells, inside, survey.kinds.size).reshape(survey.kinds.shape) > 0
            kinds = np.where(is_searched, survey.kinds, np.uint8(GLASS))
        else:
            kinds, measured, pixels = survey.kinds, survey.kinds.ravel(), tile.interior_pixels(grid).ravel()
        areas = (np.bincount(measured, pixels, TISSUE + 1) * (pixel_size.area / 1e6)).tolist()
        return cls(kinds, areas[TISSUE], {reason: areas[kind] for reason, kind in EXCLUDED.items()}, sum(areas))

    @property
    def tissue(self) -> np.ndarray:
        """Flags for the window's cells in which nuclei are counted."""
        return self.kinds == TISSUE

    @property
    def excluded(self) -> dict[str, np.ndarray]:
        """Flags for the window's cells that are left out, under the name of each reason."""
        return {reason: self.kinds == kind for reason, kind in EXCLUDED.items()}
