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

HALO_CELLS = 3  # 24 µm at 0.5 µm/px: the far end of a large nucleus, and the network's view beyond it
MIN_TILE, MAX_TILE = 64, 8192
_MODEL_TILE, _MAX_MODEL_TILE = 1024, 4096
_MAX_WORKERS = 8

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Tile(NamedTuple):
    """Cores cover the slide exactly once; a core owns the nuclei whose seed lies in it. Windows add context."""

    core: Box
    window: Box


def plan_tiles(
    bounds: Box, grid: ModelGrid, tile_size: int | None, window_px: int = 0, within: Box | None = None
) -> list[Tile]:
    """Tiles row by row, over `bounds` or the part `within`.

    The default size is a power of two, so that cores fall on stored tiles.
    """
    if tile_size is None:
        tile_size = min(2 ** round(np.log2(_MODEL_TILE * min(grid) / CELL)), 4096)
    elif tile_size > (largest := _MAX_MODEL_TILE * min(grid) // CELL):
        raise StainsegError(f"tile_size {tile_size} needs too much memory at this pixel size; use {largest} or less")
    part = bounds.clip(within or bounds)
    cores = [cell.clip(part) for cell in part.cells(tile_size, tile_size)] if part.area else []
    return [Tile(core, with_halo(core, grid, window_px).clip(bounds)) for core in cores]


def with_halo(box: Box, grid: ModelGrid, window_px: int = 0) -> Box:
    """Grown by whole cells, and by whole attention windows if there are any, so that those stay anchored too."""
    block = math.lcm(window_px or CELL, CELL) // CELL
    halo = -(-HALO_CELLS // block) * block
    return box.snap(block * grid.x, block * grid.y).grow(halo * grid.x, halo * grid.y)


def default_workers() -> int:
    """The cores that this process may use, up to the number that the interpreter's lock lets stay busy."""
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
