"""Pass a slide's tiles through the workers, and what they make of them to the sinks, in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from stainseg_monai.analysis.outputs.encoding import EncodedTile, Encoder, open_encoders
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.rows import ReadyRows, RowQueue
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.analysis.tiling import Tile
from stainseg_monai.core.early_flush import EarlyFlush
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.parallel import Pool, result_of
from stainseg_monai.core.process_pool import Crash, ProcessPool
from stainseg_monai.io.slides.slide import Slide

_LONGEST_RUN = 6
_RUNS_AHEAD = 2  # for each worker; it bounds the memory, and keeps workers busy while the oldest run is slow


def stream(
    analysis: SlideAnalysis,
    sinks: list[Sink],
    progress_label: str | None = None,
    reopen: Callable[[], Slide] | None = None,
) -> tuple[int, float]:
    """Pass the tiles and the table's rows to the sinks, and return the count of nuclei and the mm² of tissue.

    Args:
        analysis: the slide's analysis.
        sinks: each gets the same calls in the same order, however many workers there are.
        progress_label: the title of a progress bar, if one is wanted.
        reopen: opens the slide in another process. Without it, the workers are threads.
    """
    everywhere = any(sink.needs_every_tile for sink in sinks)
    planned = [tile for tile in analysis.tiles if everywhere or analysis.is_searched(tile)]
    analysis.ready()
    count, tissue_mm2, files = 0, 0.0, [sink.path for sink in sinks if sink.file_name]
    try:
        with closing(open_encoders(analysis, sinks, planned, reopen)) as pool, closing(EarlyFlush(files)) as flush:
            tiles = _encoded(pool, planned, [sink for sink in sinks if sink.needs_rows])
            for tile in _with_progress(tiles, progress_label, len(planned)) if progress_label else tiles:
                for sink, part in zip(sinks, tile.parts, strict=True):
                    sink.add(part, count + 1)
                count, tissue_mm2 = count + tile.nuclei_count, tissue_mm2 + tile.tissue_mm2
                flush.keep_up()
    except Crash as crash:
        raise crashed(analysis.slide.name, crash) from crash
    return count, tissue_mm2


def crashed(image: object, crash: Crash) -> StainsegError:
    remedy = "it may be malformed, or too large for the memory; export it again from the scanner, or lower --workers"
    return StainsegError(f"{image}: reading it crashed the process ({crash}); {remedy}")


def _encoded(pool: Pool, planned: Sequence[Tile], row_sinks: Sequence[Sink]) -> Generator[EncodedTile, None, None]:
    """Yield the tiles in order. Their rows go back to the workers when they are ready, and then to `row_sinks`."""
    # Threads share the slide's cache of decoded pixels, but a process gains from it only on neighbouring tiles.
    longest = _LONGEST_RUN if isinstance(pool, ProcessPool) else 1
    runs, row_queue = deque(_runs(planned, pool.size, longest)), RowQueue()
    calls: deque[tuple[bool, Future[list[Any]]]] = deque()  # whether it is for rows, and its outcome
    room = _RUNS_AHEAD * longest * pool.size if pool.size > 1 else 1

    def submit_rows(ready: Iterable[ReadyRows]) -> None:
        calls.extend((True, pool.submit(Encoder.rows, rows)) for rows in ready)

    while runs or calls:
        while runs and len(runs[0]) <= room:
            room -= len(runs[0])
            calls.append((False, pool.submit(Encoder.tiles, runs.popleft())))
        is_for_rows, call = calls.popleft()
        if is_for_rows:
            for sink, part in zip(row_sinks, result_of(call), strict=True):
                sink.add_rows(part)
            continue
        for tile in result_of(call):
            room += 1
            yield tile
            submit_rows(row_queue.add(tile.rows) if tile.rows else ())
        if not runs and all(is_for_rows for is_for_rows, _ in calls):
            submit_rows(row_queue.finish())


def _runs(tiles: Sequence[Tile], workers: int, longest: int) -> Iterator[Sequence[Tile]]:
    """Consecutive tiles for one call each. The runs get shorter towards the end, so that all workers end together."""
    start = 0
    while start < len(tiles):
        length = min(max((len(tiles) - start) // (3 * workers), 1), longest)
        yield tiles[start : start + length]
        start += length


def _with_progress(tiles: Iterable[EncodedTile], label: str, total: int) -> Iterable[EncodedTile]:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar, and rule out forking for the next slide

    return Bar(tiles, label, total, unit="tile", miniters=1)
