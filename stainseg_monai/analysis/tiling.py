"""Cut a slide into tiles, and work through them in parallel in bounded memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.core.model_spec import ModelSpec
from stainseg_monai.stain.survey import REACH_CELLS

_MIN_HALO_PX = REACH_CELLS * CELL  # the context of the tissue survey; it also holds the far end of a large nucleus
_SEED_CONTEXT_PX = 4  # a seed is compared with its neighbours up to this far away
_MODEL_TILE, _MAX_MODEL_TILE = 1024, 4096
_MAX_WORKERS = 8

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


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

    The default size is a power of two, so that interiors line up with the tiles in which slides are stored.
    """
    if tile_size is None:
        tile_size = min(2 ** round(np.log2(_MODEL_TILE * min(grid) / CELL)), 4096)
    elif tile_size > (largest := _MAX_MODEL_TILE * min(grid) // CELL):
        raise StainsegError(f"tile_size {tile_size} needs too much memory at this pixel size; use {largest} or less")
    part = bounds.clip(within or bounds)
    interiors = [cell.clip(part) for cell in part.cells(tile_size, tile_size)] if part.area else []
    return [Tile(interior, with_halo(interior, grid, spec).clip(bounds)) for interior in interiors]


def with_halo(box: Box, grid: ModelGrid, spec: ModelSpec) -> Box:
    """Grow a box by the model's halo, in whole blocks, so that its strides and attention windows stay anchored."""
    block_cells = spec.block_px // CELL
    halo_cells = math.ceil(max(spec.halo_px + _SEED_CONTEXT_PX, _MIN_HALO_PX) / spec.block_px) * block_cells
    return box.snap(block_cells * grid.x, block_cells * grid.y).grow(halo_cells * grid.x, halo_cells * grid.y)


def default_workers() -> int:
    """One for each processor core that this process may use, up to as many as Python's global lock keeps busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_WORKERS)


def map_in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Generator[Outcome, None, None]:
    """Like `Executor.map`, but never more than a few outcomes ahead of the caller."""
    if workers == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
