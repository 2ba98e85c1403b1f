"""What analysis yields: for one tile, for the rows of the table, and for an image in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.cover import Cover
from stainseg_monai.analysis.measuring import COLUMNS
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.measurements import Table
from stainseg_monai.nuclei.neighbours import Neighbours, NeighbourSearch
from stainseg_monai.nuclei.types import IMMUNE
from stainseg_monai.stain.standardization import PixelMap


@dataclass
class TileResult:
    """One tile's nuclei and pixels. Normalized pixels and measurements are made only when they are asked for.

    Args:
        interior: the box that owns the nuclei. They may reach beyond it, but lie within `window`.
        window: the interior and its halo.
        pixel_size: the slide's µm per pixel.
        raw: the window's H×W×3 uint8 pixels, as scanned.
        model_rgb: the same on the network's grid.
        nuclei: in the slide's coordinates.
        cover: the tissue, and what was left out.
        recolour: takes any uint8 pixels to the normalized stain. It is None for a generator, which needs context.
        normalize: makes the normalized pixels of the whole window.
        measure: makes the table.
    """

    interior: Box
    window: Box
    pixel_size: PixelSize
    raw: np.ndarray
    model_rgb: np.ndarray
    nuclei: Nuclei
    cover: Cover
    recolour: PixelMap | None
    normalize: Callable[[], np.ndarray]
    measure: Callable[[np.ndarray], Table]

    def __post_init__(self) -> None:
        # Not `cached_property`, whose lock is shared by all instances before Python 3.12 and would queue the workers.
        self._normalized: np.ndarray | None = None
        self._table: Table | None = None

    @property
    def normalized(self) -> np.ndarray:
        if self._normalized is None:
            self._normalized = self.normalize()
        return self._normalized

    def normalized_in(self, box: Box) -> np.ndarray:
        """The normalized pixels of a part of the window. With a colour map, the rest costs nothing."""
        if self.recolour and self._normalized is None:
            return self.recolour(self.raw[box.within(self.window)])
        return self.normalized[box.within(self.window)]

    @property
    def table(self) -> Table:
        """The columns that need no other tile."""
        if self._table is None:
            self._table = self.measure(self.normalized if len(self.nuclei) else self.raw)
        return self._table


class Rows(NamedTuple):
    """One tile's complete rows of the table.

    Args:
        table: every one of `COLUMNS`, in order.
        nuclei: their outlines and type indices, without their pixels.
        has_immune_contact: whether an immune nucleus lies within 20 µm of each.
    """

    table: Table
    nuclei: Nuclei
    has_immune_contact: np.ndarray


class RowCompleter:
    """Turns tiles into `Rows`. These come out in order of id, but late, as they need the tiles around them."""

    def __init__(self) -> None:
        self._search: NeighbourSearch[tuple[Table, Nuclei]] = NeighbourSearch()

    def add(self, tile: TileResult, first_id: int) -> list[Rows]:
        table = {"id": np.arange(len(tile.nuclei)) + first_id, **tile.table}
        centroids = np.column_stack([table["x_um"], table["y_um"]])
        interior_um = np.multiply(tile.interior, np.tile(tile.pixel_size, 2))
        payload = table, tile.nuclei.outlines_only()
        return list(self._rows(self._search.add(payload, centroids, table["type"] == IMMUNE, interior_um)))

    def finish(self) -> Iterator[Rows]:
        return self._rows(self._search.finish())

    @staticmethod
    def _rows(completed: Iterable[tuple[tuple[Table, Nuclei], Neighbours]]) -> Iterator[Rows]:
        for (table, nuclei), neighbours in completed:
            table["nearest_neighbour_um"] = neighbours.nearest_um
            yield Rows({name: table[name] for name in COLUMNS}, nuclei, neighbours.has_marked_contact)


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
        self.normalized = np.empty((*bounds.shape, 3), np.uint8)
        self.count = 0
        self.tissue_mm2 = sum(tile.cover.tissue_mm2 for tile in tiles)
        for tile in tiles:
            self.normalized[tile.interior.within(bounds)] = tile.normalized[tile.interior.within(tile.window)]
            tile.nuclei.paint(self.labels, bounds, first_id=self.count + 1)
            self.count += len(tile.nuclei)

    @cached_property
    def table(self) -> Table:
        """The columns of `nuclei.csv`, in order of id. `pandas.DataFrame(result.table)` takes it as it is."""
        completer, rows, first_id = RowCompleter(), [], 1
        for tile in self._tiles:
            rows += completer.add(tile, first_id)
            first_id += len(tile.nuclei)
        tables = [empty_table(), *(part.table for part in (*rows, *completer.finish()))]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in COLUMNS}
        return {name: values.astype(str) if values.dtype == object else values for name, values in columns.items()}

    @cached_property
    def outlines(self) -> list[np.ndarray]:
        """Closed rings of (x, y) pixel coordinates, in order of id."""
        return [ring for tile in self._tiles for ring in tile.nuclei.closed_rings()]


def empty_table() -> Table:
    """Every column with its dtype, and no rows."""
    dtypes = {"id": np.int64, "type": object, "region": object, "on_border": bool}
    return {name: np.zeros(0, dtypes.get(name, float)) for name in COLUMNS}
