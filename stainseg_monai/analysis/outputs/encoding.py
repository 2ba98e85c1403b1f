"""The workers' part of writing a slide: they analyse its tiles, and encode them for each sink."""

import io
import logging
import pickle
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.rows import ReadyRows, TileRows
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.analysis.tiling import Tile, affordable_workers
from stainseg_monai.core.grid import CELL
from stainseg_monai.core.parallel import Pool
from stainseg_monai.core.process import release_freed_memory
from stainseg_monai.core.process_pool import ProcessPool, can_fork
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries
from stainseg_monai.io.slides.slide import Slide

logger = logging.getLogger(__name__)

# From so many of the network's pixels on, processes gain more over threads than starting them costs.
WORTH_FORKING_PX, WORTH_SPAWNING_PX = 12 * 2**20, 48 * 2**20
_THREADS_WAITING_FOR_GPU, _MAX_GPU_THREADS = 2, 16
_SLIDE = -1


class EncodedTile(NamedTuple):
    """What is left of a tile once a worker is done with it. `parts` has an entry for each sink."""

    nuclei_count: int
    tissue_mm2: float
    parts: list[Any]
    rows: TileRows | None


class Encoder:
    """A worker's state. Its methods change nothing, so it does not matter which worker takes which call."""

    def __init__(self, analysis: SlideAnalysis, sinks: Sequence[Sink]) -> None:
        self._analysis, self._sinks = analysis, sinks
        self._row_sinks = [sink for sink in sinks if sink.needs_rows]

    def check(self) -> None:
        """Does nothing, but only in a worker that has started."""

    def tiles(self, tiles: Sequence[Tile]) -> list[EncodedTile]:
        return list(map(self._tile, tiles))

    def rows(self, ready: ReadyRows) -> list[Any]:
        """A part for each sink that needs rows."""
        rows = ready.complete()
        return [sink.encode_rows(rows) for sink in self._row_sinks]

    def _tile(self, planned: Tile) -> EncodedTile:
        tile = self._analysis.analyse(planned)
        rows = TileRows.of(tile.table, tile.nuclei, tile.interior, tile.pixel_size) if self._row_sinks else None
        return EncodedTile(len(tile.traced), tile.cover.tissue_mm2, [sink.encode(tile) for sink in self._sinks], rows)


def open_encoders(
    analysis: SlideAnalysis, sinks: Sequence[Sink], tiles: Sequence[Tile], reopen: Callable[[], Slide] | None
) -> Pool:
    """A pool whose state is an `Encoder`: of processes where they pay and can do the work, and otherwise of threads."""
    analyzer, wanted = analysis.analyzer, analysis.analyzer.workers
    if not (analyzer.is_on_cpu or analyzer.options.workers):
        wanted = min(wanted + _THREADS_WAITING_FOR_GPU, _MAX_GPU_THREADS)
    in_integers = all(model.runtime.description["precision"] == "int8" for model in analyzer.models)
    size = affordable_workers(wanted, tiles, analysis.grid, in_integers and analyzer.options.quality == "standard")
    if size < min(wanted, len(tiles)):
        logger.info("%s: the free memory holds %d of %d workers", analysis.slide.name, size, wanted)
    if size > 1 and reopen and _suits_processes(analysis, tiles):
        try:
            return _start_processes(analysis, sinks, reopen, size)
        except Exception as error:  # Python may be embedded in another program, or the number of processes limited
            logger.info("Worker processes could not start (%r), so threads do the work", error)
    return Pool(Encoder(analysis, sinks), size)


def _suits_processes(analysis: SlideAnalysis, tiles: Sequence[Tile]) -> bool:
    analyzer = analysis.analyzer
    if not (analysis.slide.is_tiled and analyzer.is_on_cpu and analyzer.is_built_in):
        return False
    pixels = sum(tile.interior.area for tile in tiles) * CELL**2 / (analysis.grid.x * analysis.grid.y)
    return pixels >= WORTH_SPAWNING_PX or (pixels >= WORTH_FORKING_PX and can_fork())


def _start_processes(analysis: SlideAnalysis, sinks: Sequence[Sink], reopen: Callable[[], Slide], size: int) -> Pool:
    setup = partial(_encoder_in_worker, *_packed(analysis), [type(sink) for sink in sinks], reopen)
    release_freed_memory()  # this process has done its heavy work
    with ExitStack() as on_error:
        pool = ProcessPool(setup, size, retries=1)  # a tile can be done twice, so a killed worker costs nothing
        on_error.callback(pool.close)
        for check in [pool.submit(Encoder.check) for _ in range(size)]:
            check.result()
        on_error.pop_all()
    return pool


def _packed(analysis: SlideAnalysis) -> tuple[bytes, list[Any]]:
    """The analysis without its open slide, and apart from that its networks and arrays, which a fork need not copy."""
    import cloudpickle

    shared: list[Any] = []

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            if isinstance(part, Model | np.ndarray):
                shared.append(part)
                return len(shared) - 1
            return _SLIDE if part is analysis.slide else None

    Packer(packed := io.BytesIO()).dump(analysis)
    return packed.getvalue(), shared


def _encoder_in_worker(
    packed: bytes, shared: list[Any], kinds: list[type[Sink]], reopen: Callable[[], Slide]
) -> Encoder:
    silence_dicom_libraries()
    logging.disable(logging.WARNING)  # the parent has said all that there is to say about the file
    slide = reopen()
    logging.disable(logging.NOTSET)

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return slide if index == _SLIDE else shared[index]

    analysis = Unpacker(io.BytesIO(packed)).load()
    analysis.analyzer.compile()
    return Encoder(analysis, [kind(None, analysis) for kind in kinds])
