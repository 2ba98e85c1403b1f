"""Cut a slide into tiles, and say how many of them can be worked on at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.core.model_spec import ModelSpec
from stainseg_monai.core.resources import available_memory, usable_cores
from stainseg_monai.stain.survey import REACH_CELLS

_MIN_HALO_PX = REACH_CELLS * CELL  # the context of the tissue survey; it also holds the far end of a large nucleus
_SEED_CONTEXT_PX = 4  # a seed is compared with its neighbours up to this far away
_MODEL_TILE, _MAX_MODEL_TILE = 1024, 4096
_MIN_TALL_TILES = 3  # a smaller image keeps square tiles, so that several workers can share it
# What a worker needs at most: for its libraries and networks, and for each pixel of its tile on either grid.
_WORKER_BYTES, _BYTES_PER_PIXEL = 200 * 2**20, 16
_BYTES_PER_MODEL_PIXEL, _INTEGER_BYTES_PER_MODEL_PIXEL = 480, 240
_USUAL_TILE_BYTES = 730 * 2**20
_MEMORY_SHARE = 0.8


class Tile(NamedTuple):
    """The tiles' interiors cover the slide exactly once, and each owns the nuclei whose seed lies in it.

    The window is the interior and its halo, which gives the network its context.
    """

    interior: Box
    window: Box

    def interior_pixels(self, grid: ModelGrid) -> np.ndarray:
        """How many of the interior's pixels lie in each cell of the window."""
        columns, rows = self.interior_edges(grid)
        return np.outer(np.diff(rows), np.diff(columns))

    def interior_edges(self, grid: ModelGrid) -> tuple[np.ndarray, np.ndarray]:
        """The x and the y of the lines between the window's cells, moved into the interior."""
        (left, top, right, bottom), inner = self.window.snap(*grid), self.interior
        columns, rows = np.arange(left, right + 1, grid.x), np.arange(top, bottom + 1, grid.y)
        return columns.clip(inner.left, inner.right), rows.clip(inner.top, inner.bottom)


def plan_tiles(
    bounds: Box, grid: ModelGrid, spec: ModelSpec, tile_size: int | None, within: Box | None = None
) -> list[Tile]:
    """The tiles of `bounds`, or of its part `within`, row by row.

    The default sides are powers of two, so that interiors line up with the tiles in which slides are stored. The fast
    network gets tiles twice as high as wide, in which the halo is a smaller share. A worker takes neighbours in a row,
    which share the stored tiles between them, so it is the height that saves decoding.

    The plan depends neither on the machine nor on the workers, since the order of the tiles gives the nuclei their ids.
    """
    part = bounds.clip(within or bounds)
    if tile_size is None:
        width = min(2 ** round(np.log2(_MODEL_TILE * min(grid) / CELL)), 4096)
        height = 2 * width if not spec.restains and part.area >= _MIN_TALL_TILES * 2 * width**2 else width
    elif tile_size > (largest := _MAX_MODEL_TILE * min(grid) // CELL):
        raise StainsegError(f"tile_size {tile_size} needs too much memory at this pixel size; use {largest} or less")
    else:
        width = height = tile_size
    interiors = [cell.clip(part) for cell in part.cells(width, height)] if part.area else []
    return [Tile(interior, with_halo(interior, grid, spec).clip(bounds)) for interior in interiors]


def with_halo(box: Box, grid: ModelGrid, spec: ModelSpec) -> Box:
    """Grow a box by the model's halo, in whole blocks, so that its strides and attention windows stay anchored."""
    block_cells = spec.block_px // CELL
    halo_cells = math.ceil(max(spec.halo_px + _SEED_CONTEXT_PX, _MIN_HALO_PX) / spec.block_px) * block_cells
    return box.snap(block_cells * grid.x, block_cells * grid.y).grow(halo_cells * grid.x, halo_cells * grid.y)


def default_workers() -> int:
    """One for each processor core that this process may use."""
    return usable_cores()


def affordable_workers(wanted: int, tiles: Sequence[Tile], grid: ModelGrid, is_one_integer_pass: bool = False) -> int:
    """No more workers than there are tiles, or than the available memory holds while each works on one of these.

    A tile that takes just one pass of a network in integers needs half the memory of others.
    """
    if (wanted := min(wanted, len(tiles))) <= 1:
        return 1
    window = max((tile.window for tile in tiles), key=lambda window: window.area)
    per_cell = CELL**2 * (_INTEGER_BYTES_PER_MODEL_PIXEL if is_one_integer_pass else _BYTES_PER_MODEL_PIXEL)
    return workers_that_fit(wanted, window.area * _BYTES_PER_PIXEL + grid.cells(window).area * per_cell)


def workers_that_fit(wanted: int, tile_bytes: int = _USUAL_TILE_BYTES, memory: int | None = None) -> int:
    """As many of the `wanted` workers as so many bytes hold, or else the available memory, but at least one."""
    return max(1, min(wanted, int(_MEMORY_SHARE * (memory or available_memory())) // (_WORKER_BYTES + tile_bytes)))
