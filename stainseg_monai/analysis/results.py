"""What analysis yields for one tile, and for an image in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stainseg_monai.analysis.cover import Cover
from stainseg_monai.analysis.rows import TileRows, whole_table
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.measurements import Table
from stainseg_monai.stain.standardization import PixelMap


@dataclass
class TileResult:
    """One tile's nuclei and pixels. Smooth outlines, normalized pixels and measurements are made on first use.

    Args:
        interior: the box that owns the nuclei. They may reach beyond it, but lie within `window`.
        window: the interior and its halo.
        pixel_size: the slide's µm per pixel.
        raw: the window's H×W×3 uint8 pixels, as scanned.
        model_rgb: the same on the network's grid.
        traced: the nuclei as the detector traced them, in the slide's coordinates. They suffice to paint labels.
        cover: the tissue, and what was left out.
        recolour: takes any uint8 pixels to the normalized stain. It is None for a generator, which needs context.
        smooth: makes the nuclei with their smooth outlines.
        normalize: makes the normalized pixels of the whole window.
        measure: makes the table.
    """

    interior: Box
    window: Box
    pixel_size: PixelSize
    raw: np.ndarray
    model_rgb: np.ndarray
    traced: Nuclei
    cover: Cover
    recolour: PixelMap | None
    smooth: Callable[[], Nuclei]
    normalize: Callable[[], np.ndarray]
    measure: Callable[["TileResult"], Table]

    def __post_init__(self) -> None:
        # Not `cached_property`, whose lock is shared by all instances before Python 3.12 and would queue the workers.
        self._normalized: np.ndarray | None = None
        self._nuclei: Nuclei | None = None
        self._table: Table | None = None

    @property
    def nuclei(self) -> Nuclei:
        if self._nuclei is None:
            self._nuclei = self.smooth()
        return self._nuclei

    @property
    def normalized(self) -> np.ndarray:
        if self._normalized is None:
            self._normalized = self.normalize()
        return self._normalized

    def normalized_in(self, box: Box) -> np.ndarray:
        """The normalized pixels of a part of the window. With a colour map, the rest costs nothing."""
        if self.recolour and self._normalized is None and box != self.window:
            return self.recolour(self.raw[box.within(self.window)])
        return self.normalized[box.within(self.window)]

    @property
    def table(self) -> Table:
        """The columns that need no other tile."""
        if self._table is None:
            self._table = self.measure(self)
        return self._table


class Result:
    """The analysis of an image in memory.

    Attributes:
        labels: H×W int32, with the nuclei's ids from 1, and 0 for background.
        normalized: H×W×3 uint8, the image in the standard stain.
        count: the number of nuclei.
        tissue_mm2: the area of the tissue in which they were counted.
    """

    def __init__(self, bounds: Box, tiles: list[TileResult]) -> None:
        self._tiles = tiles
        self.labels = np.zeros(bounds.shape, np.int32)
        self.normalized = _joined_normalized(bounds, tiles)
        self.count = 0
        self.tissue_mm2 = sum(tile.cover.tissue_mm2 for tile in tiles)
        for tile in tiles:
            tile.traced.paint(self.labels, bounds, first_id=self.count + 1)
            self.count += len(tile.traced)
            if np.may_share_memory(tile.model_rgb, tile.raw):  # the caller may reuse its array before `table` is read
                tile.model_rgb = tile.model_rgb.copy()

    @cached_property
    def table(self) -> Table:
        """The columns of `nuclei.csv`, in order of id. `pandas.DataFrame(result.table)` takes it as it is."""
        return whole_table(TileRows.of(tile.table, tile.nuclei, tile.interior, tile.pixel_size) for tile in self._tiles)

    @cached_property
    def outlines(self) -> list[np.ndarray]:
        """Closed rings of (x, y) pixel coordinates, in order of id."""
        return [ring for tile in self._tiles for ring in tile.nuclei.closed_rings()]


def _joined_normalized(bounds: Box, tiles: list[TileResult]) -> np.ndarray:
    first = tiles[0]
    if len(tiles) == 1 and first.recolour and not np.may_share_memory(first.normalized, first.raw):
        return first.normalized  # neither the caller nor the table depends on this array
    joined = np.empty((*bounds.shape, 3), np.uint8)
    for tile in tiles:
        joined[tile.interior.within(bounds)] = tile.normalized_in(tile.interior)
    return joined
