"""Points by which to measure how much of each cell of a tile lies in a region."""

from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.tiling import Tile
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.annotations.regions import Region

_SAMPLES_PER_SIDE = 16


class AreaSamples(NamedTuple):
    """Points that together stand for a tile's interior: one for each cell, but many where a region's border crosses it.

    Args:
        x, y: the points, in level-0 pixels.
        cells: the flat index of each point's cell, among the cells of the tile's window.
        pixels: the area that each point stands for.
    """

    x: np.ndarray
    y: np.ndarray
    cells: np.ndarray
    pixels: np.ndarray

    @classmethod
    def of(cls, tile: Tile, grid: ModelGrid, region: Region) -> "AreaSamples":
        columns, rows = tile.interior_edges(grid)
        pixels = tile.interior_pixels(grid).ravel()
        is_crossed = _is_crossed(region, columns, rows).ravel()
        parts = []
        for is_chosen, count in ((~is_crossed, 1), (is_crossed, _SAMPLES_PER_SIDE)):
            cells = np.flatnonzero(is_chosen & (pixels > 0))
            row, column = np.divmod(cells, len(columns) - 1)
            across, down = (steps.ravel() for steps in np.meshgrid(*[(np.arange(count) + 0.5) / count] * 2))
            x = columns[column, None] + np.diff(columns)[column, None] * across
            y = rows[row, None] + np.diff(rows)[row, None] * down
            parts.append(
                (x.ravel(), y.ravel(), np.repeat(cells, count**2), np.repeat(pixels[cells] / count**2, count**2))
            )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _is_crossed(region: Region, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Flags the cells whose four corners do not all lie in the same parts."""
    x, y = np.meshgrid(columns, rows)
    corners, parts = region.membership(x.ravel(), y.ravel())
    # Different sets of parts have different sums, but for a coincidence that would only cost a cell some precision.
    sums = np.bincount(corners, np.sqrt(parts + 2.0), x.size).reshape(x.shape)
    first = sums[:-1, :-1]
    return (first != sums[1:, :-1]) | (first != sums[:-1, 1:]) | (first != sums[1:, 1:])
