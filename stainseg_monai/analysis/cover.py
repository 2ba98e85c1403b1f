"""What covers each cell of a tile: tissue to analyse, glass, or something that hides the tissue."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.tiling import Tile
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.annotations.regions import Region
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import tissue_and_ink


class Survey(NamedTuple):
    """Flags for the cells of a tile's window.

    Args:
        tissue: the cells with tissue that can be analysed.
        excluded: the cells that are left out, under the name of each reason.
        rejects: takes the rows and columns of seeds on the network's grid, and flags those that are no nuclei.
    """

    tissue: np.ndarray
    excluded: dict[str, np.ndarray]
    rejects: Callable[[np.ndarray, np.ndarray], np.ndarray]


def survey_cells(model_rgb: np.ndarray, sample: ColourSample, pixel_size: PixelSize) -> Survey:
    """Judge pixels on the network's grid. `sample` holds the colours of the whole slide, including its glass."""
    tissue, ink = tissue_and_ink(model_rgb)
    return Survey(tissue, {"ink": ink.cells}, ink.at)


class Cover(NamedTuple):
    """What lies in a tile, as far as it is in the region. Flags are for the window's cells, areas for the interior."""

    tissue: np.ndarray
    excluded: dict[str, np.ndarray]
    tissue_mm2: float
    ink_mm2: float
    searched_mm2: float

    @classmethod
    def of(cls, survey: Survey, tile: Tile, grid: ModelGrid, pixel_size: PixelSize, region: Region | None) -> "Cover":
        searched = region.contains(*tile.cell_centres(grid)) if region else np.ones_like(survey.tissue)
        cell_mm2 = tile.interior_pixels(grid) * searched * (pixel_size.area / 1e6)
        excluded = {reason: cells & searched for reason, cells in survey.excluded.items()}
        areas = (float(cell_mm2[cells].sum()) for cells in (survey.tissue, excluded["ink"], searched))
        return cls(survey.tissue & searched, excluded, *areas)
