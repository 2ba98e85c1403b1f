"""Spread a run's inputs over the workers of a Dask cluster, which must see the same files."""

import logging
import pickle
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stainseg_monai.analysis.outputs.destinations import Destination
from stainseg_monai.analysis.tiling import default_workers, workers_that_fit
from stainseg_monai.cohort.work import Outcome, Work
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries

try:
    import distributed
except ImportError as error:
    raise StainsegError("--scheduler needs an extra; run pip install '.[cluster]' in the checkout") from error

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 2  # how soon a worker that has just joined gets an input
_thread = threading.local()


def run_on_cluster(
    address: str, work: Work, destinations: Sequence[Destination]
) -> Generator[tuple[Destination, Outcome], None, None]:
    """Yield the outcomes in the order that they come.

    Dask counts a worker's death against every task that it held, and gives up on a task after a few. So no more are
    submitted than can run, and an input that Dask gives up on fails only if it also kills workers when it runs alone.
    """
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StainsegError(f"{address}: no Dask scheduler answers ({error}); check the address") from error
    with client:
        if not client.nthreads():
            logger.warning("The scheduler has no workers yet; waiting for one")
        pickled_work, suspects = pickle.dumps(work), []
        for destination, outcome in _run(client, pickled_work, destinations):
            if outcome:
                yield destination, outcome
            else:
                suspects.append(destination)
        for suspect in suspects:
            ((_, outcome),) = _run(client, pickled_work, [suspect])
            error_text = (
                f"{suspect.source.image}: each worker that took it died; check the file, and their memory limit"
            )
            yield suspect, outcome or Outcome(error=error_text)


def _run(
    client: Any, pickled_work: bytes, destinations: Sequence[Destination]
) -> Iterator[tuple[Destination, Outcome | None]]:
    """The outcome is None for an input that Dask gave up on."""
    waiting, running = deque(destinations), dict[Any, Destination]()
    try:
        while waiting or running:
            threads = max(1, sum(client.nthreads().values()))
            while waiting and len(running) < threads:
                destination = waiting.popleft()
                running[client.submit(_on_worker, pickled_work, _absolute(destination), pure=False)] = destination
            with client.as_current(), suppress(TimeoutError):
                distributed.wait(list(running), _RECOUNT_SECONDS, return_when="FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                is_killed = future.status == "error" and isinstance(future.exception(), distributed.KilledWorker)
                yield running.pop(future), None if is_killed else future.result()
    except StainsegError:
        raise
    except Exception as error:
        raise StainsegError(
            f"the cluster failed ({error!r}); check that it is up, and has this stainseg on every worker"
        ) from error


def _absolute(destination: Destination) -> Destination:
    """The workers have working folders of their own."""
    source = destination.source
    source = replace(source, image=source.image.absolute(), region=source.region and source.region.absolute())
    return replace(destination, source=source, folder=destination.folder.absolute())


def _on_worker(pickled_work: bytes, destination: Destination) -> Outcome:
    """Each of a worker's threads keeps an analyzer of its own, with its share of the cores and the memory."""
    if getattr(_thread, "pickled_work", None) != pickled_work:
        tune_process()
        silence_dicom_libraries()
        work = pickle.loads(pickled_work)
        worker = distributed.get_worker()
        cores = workers_that_fit(default_workers(), memory=worker.memory_manager.memory_limit)
        share = max(1, cores // worker.state.nthreads)
        work = replace(work, analyzer=work.analyzer.with_workers(work.analyzer.options.workers or share))
        work.compile()
        _thread.pickled_work, _thread.work = pickled_work, work
    return _thread.work.analyse(destination, progress=False)
