"""Spread a run's inputs over the workers of a Dask cluster, which must see the same files."""

import logging
import pickle
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stainseg_monai.analysis.outputs.jobs import Job
from stainseg_monai.analysis.tiling import default_workers
from stainseg_monai.cohort.batch import Outcome, Work
from stainseg_monai.core.errors import StainsegError

try:
    import distributed
except ImportError as error:
    raise StainsegError("--scheduler needs an extra; run pip install '.[cluster]' in the checkout") from error

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_thread = threading.local()


def run_on_cluster(address: str, work: Work, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
    """In the order that they finish. Dask gives a dead worker's job to another."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StainsegError(f"{address}: no Dask scheduler answers ({error}); check the address") from error
    with client:
        if not client.nthreads():
            logger.warning("The scheduler has no workers yet; waiting for one")
        packed = pickle.dumps(replace(work, output_dir=work.output_dir.absolute()))
        futures = {client.submit(_on_worker, packed, job.absolute(), pure=False): job for job in jobs}
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], _outcome(future, futures[future], address)


def _outcome(future: "distributed.Future", job: Job, address: str) -> Outcome:
    try:
        return future.result()
    except distributed.KilledWorker:
        return Outcome(error=f"{job.image}: each worker that took it died; check the file, and their memory limit")
    except StainsegError:
        raise
    except Exception as error:
        raise StainsegError(
            f"{address}: the cluster failed ({error!r}); check that it is up, and has this stainseg on every worker"
        ) from error


def _on_worker(packed: bytes, job: Job) -> Outcome:
    """Each of a worker's threads keeps an analyzer of its own, with its share of the cores."""
    if getattr(_thread, "packed", None) != packed:
        work = pickle.loads(packed)
        work.analyzer.workers = max(1, default_workers() // distributed.get_worker().state.nthreads)
        _ = work.analyzer.settings
        _thread.packed, _thread.work = packed, work
    return _thread.work(job)
