"""Share the processor cores among a run's inputs, in processes whose crash costs only their own input."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from stainseg_monai.core.parallel import Pool, first_done
from stainseg_monai.core.process_pool import Crash

_PIXELS_PER_CORE = 64 * 2**20  # an image with more gets more cores, so that it is soon done and out of memory
_MIN_PIXELS_PER_CORE = 2**20
_PIXELS_PER_CALL = 2**21  # small images go to a worker several at a time, to spare this process


class Call(NamedTuple):
    """Consecutive inputs for one worker, by their indices, and the number of cores that it should use for them."""

    inputs: range
    cores: int


def calls_for_files(count: int, workers: int, most: int = 32) -> Iterator[Call]:
    """For work that is about the same for every input."""
    step = min(max(count // (4 * workers), 1), most)
    return (Call(range(start, min(start + step, count)), 1) for start in range(0, count, step))


def calls_for_images(areas: Sequence[int], cores: int, is_shared: bool) -> Iterator[Call]:
    """Plan the analysis of images with these numbers of pixels.

    One core for each image wastes least. An image gets more if it is large, or a large share of the
    whole. If all must run in one process, as with a GPU, `is_shared` gives every call all the cores.
    """
    start, total = 0, sum(areas)
    remaining = total
    while start < len(areas):
        area, stop = areas[start], start + 1
        room = cores * _PIXELS_PER_CALL if is_shared else min(_PIXELS_PER_CALL, remaining // (4 * cores))
        while stop < len(areas) and area + areas[stop] <= room:
            area, stop = area + areas[stop], stop + 1
        wanted = min(max(area / _PIXELS_PER_CORE, cores * area / total), area / _MIN_PIXELS_PER_CORE)
        side_by_side = 1 if is_shared else min(max(round(cores / wanted), 1), cores)
        yield Call(range(start, stop), cores // side_by_side)
        start, remaining = stop, remaining - area


def run_calls(
    pool: Pool, function: Callable[..., list], items: Sequence, calls: Iterator[Call], cores: int
) -> Generator[tuple[int, Any], None, None]:
    """Yield each item's index and its result, or the `Crash` that it caused, as they come.

    `function` takes the pool's state, some of the items and a number of cores, and returns a result for each item.
    """
    waiting, running, free = deque(calls), dict[Future, Call](), cores
    while waiting or running:
        while waiting and len(running) < pool.size and waiting[0].cores <= free:
            call = waiting.popleft()
            running[pool.submit(function, [items[index] for index in call.inputs], call.cores)] = call
            free -= call.cores
        for future in first_done(running):
            call = running.pop(future)
            free += call.cores
            if not isinstance(crash := future.exception(), Crash):
                yield from zip(call.inputs, future.result(), strict=True)
            elif len(call.inputs) == 1:
                yield call.inputs[0], crash
            else:  # any of them may be the cause
                waiting.extendleft(Call(range(index, index + 1), call.cores) for index in reversed(call.inputs))
