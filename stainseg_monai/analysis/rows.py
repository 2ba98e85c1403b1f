"""The rows of the table, which are complete only once the tiles around their own are known."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.measuring import COLUMNS
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.measurements import Table
from stainseg_monai.nuclei.neighbours import NeighbourSearch, Surroundings
from stainseg_monai.nuclei.types import IMMUNE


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


class TileRows(NamedTuple):
    """A tile's rows as far as the tile alone can tell, without ids and neighbours."""

    table: Table
    nuclei: Nuclei
    centroids_um: np.ndarray
    is_immune: np.ndarray
    interior_um: np.ndarray

    @classmethod
    def of(cls, table: Table, nuclei: Nuclei, interior: Box, pixel_size: PixelSize) -> "TileRows":
        centroids, interior_um = (
            np.column_stack([table["x_um"], table["y_um"]]),
            np.multiply(interior, (*pixel_size, *pixel_size)),
        )
        return cls(table, nuclei.outlines_only(), centroids, table["type"] == IMMUNE, interior_um)


class ReadyRows(NamedTuple):
    """A tile's rows with all that completing them takes, so that any worker can do it."""

    table: Table
    nuclei: Nuclei
    first_id: int
    surroundings: Surroundings

    def complete(self) -> Rows:
        neighbours = self.surroundings.search()
        ids = np.arange(len(self.nuclei)) + self.first_id
        table = {**self.table, "id": ids, "nearest_neighbour_um": neighbours.nearest_um}
        return Rows({name: table[name] for name in COLUMNS}, self.nuclei, neighbours.has_marked_contact)


class RowQueue:
    """Holds each tile's rows back until the tiles around it have come. They leave in order of id."""

    def __init__(self) -> None:
        self._search, self._next_id = NeighbourSearch[tuple[Table, Nuclei, int]](), 1

    def add(self, rows: TileRows) -> list[ReadyRows]:
        """Take the next tile, row by row."""
        payload = rows.table, rows.nuclei, self._next_id
        self._next_id += len(rows.centroids_um)
        ready = self._search.add(payload, rows.centroids_um, rows.is_immune, rows.interior_um)
        return [ReadyRows(*payload, surroundings) for payload, surroundings in ready]

    def finish(self) -> Iterator[ReadyRows]:
        return (ReadyRows(*payload, surroundings) for payload, surroundings in self._search.finish())


def whole_table(tiles: Iterable[TileRows]) -> Table:
    """The columns of `nuclei.csv` for all of an image's tiles, with text as NumPy strings."""
    queue = RowQueue()
    ready = [rows for tile in tiles for rows in queue.add(tile)] + list(queue.finish())
    tables = [empty_table(), *(rows.complete().table for rows in ready)]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in COLUMNS}
    return {name: values.astype(str) if values.dtype == object else values for name, values in columns.items()}


def empty_table() -> Table:
    """Every column with its dtype, and no rows."""
    dtypes = {"id": np.int64, "type": object, "region": object, "on_border": bool}
    return {name: np.zeros(0, dtypes.get(name, float)) for name in COLUMNS}
