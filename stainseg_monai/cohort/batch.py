"""Analyse several inputs, skipping those that are finished and going on past those that fail."""

import logging
import pickle
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.choices import parse_outputs
from stainseg_monai.analysis.outputs.destinations import Destination, choose_destinations
from stainseg_monai.analysis.outputs.identity import Identity
from stainseg_monai.analysis.outputs.streaming import crashed
from stainseg_monai.analysis.outputs.writing import guard_of_run
from stainseg_monai.analysis.tiling import workers_that_fit
from stainseg_monai.cohort.files import CohortFiles
from stainseg_monai.cohort.progress import Progress
from stainseg_monai.cohort.scheduling import calls_for_files, calls_for_images, run_calls
from stainseg_monai.cohort.work import Outcome, Work
from stainseg_monai.core.atomic import clear_up
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.parallel import Pool
from stainseg_monai.core.process_pool import Crash, ProcessPool
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.sources import Source, check_shared_mpp

logger = logging.getLogger(__name__)

Input = str | Path | Source | Mapping[str, Any]
Outcomes = Generator[tuple[Destination, Outcome], None, None]


def list_items(inputs: str | Path | Iterable[str | Path]) -> list[dict[str, Any]]:
    """The images of files, folders and manifests, as the items of a MONAI dataset."""
    return [source.as_item() for source in list_images(inputs)]


class Batch:
    """What `stainseg run` and a bundle's `evaluator` both run: each input into a folder, and the cohort's files.

    Args:
        analyzer: its options also give the pixel size, outputs, region and scheduler. A manifest's row wins over them.
        items: paths of images, folders and manifests; or sources; or the items of `list_items`.
        output_dir: the folder in which each input gets a folder of results.
    """

    def __init__(self, analyzer: Analyzer, items: str | Path | Iterable[Input], output_dir: str | Path) -> None:
        options = analyzer.options
        self._analyzer, self._output_dir, self._options = analyzer, Path(output_dir), options
        self._cores = analyzer.workers
        self._outputs = parse_outputs(options.outputs)
        listed = _as_sources([items] if isinstance(items, str | Path) else list(items), self._output_dir)
        self.sources = _without_repeats(
            source.with_options(options.mpp, options.default_mpp, options.region) for source in listed
        )

    def run(self) -> list[Path]:
        """Returns the result folders. If any input failed, raises `StainsegError` once the others are done."""
        if not self.sources:
            raise StainsegError("no input given; name an image, a slide, a folder or a manifest")
        if self._output_dir.is_file():
            raise StainsegError(f"{self._output_dir}: is a file; name a folder for the output")
        guard = guard_of_run(self._analyzer, self.sources)
        is_cohort = len(self.sources) > 1 or self.sources[0].listed_in is not None
        files = CohortFiles(self._output_dir, guard)
        work = Work(self._analyzer, self._outputs, guard, files.page.name if is_cohort or files.exist else None)
        with closing(self._pool(work)) as pool:
            inputs = self._identify(pool)
            identities = {source: each for source, each in inputs.items() if isinstance(each, Identity)}
            check_shared_mpp([(source, identity.recorded_size) for source, identity in identities.items()])
            destinations = choose_destinations(identities, self._output_dir)
            progress = Progress(list(inputs), files, is_cohort)
            for source, outcome in inputs.items():
                if isinstance(outcome, Outcome):
                    progress.record(source, outcome)
            self._analyse(pool, work, destinations, progress)
        return [self._output_dir / folder for folder in progress.folders_or_raise()]

    def _pool(self, work: Work) -> Pool:
        """Worker processes, if they can do the work. A single input stays here, since its crash would cost no other."""
        if len(self.sources) > 1:
            try:
                if b"__main__" in pickle.dumps(work):
                    raise pickle.PicklingError("a worker cannot import what the main script defines")
            except (pickle.PicklingError, AttributeError, TypeError) as error:  # such as a config's lambda
                logger.info("Working in this process, where a decoder's crash would end the run: %s", error)
            else:
                self._cores = workers_that_fit(self._cores)
                # A user's steps may bring PyTorch into each process, so they get threads of a single one.
                size = min(self._cores, len(self.sources)) if self._analyzer.is_built_in else 1
                return ProcessPool(work.in_worker, size, cleans_up=True)
        return Pool(work, 1)

    def _identify(self, pool: Pool) -> dict[Source, Identity | Outcome]:
        """Every file is opened first, so that its fault shows now and not hours later."""
        identify = Work.identify if isinstance(pool, ProcessPool) else Work.identify_with_care
        calls = calls_for_files(len(self.sources), pool.size)
        results = dict(run_calls(pool, identify, self.sources, calls, pool.size))
        inputs: dict[Source, Identity | Outcome] = {}
        for index, source in enumerate(self.sources):
            result = results[index]
            inputs |= result if isinstance(result, dict) else {source: _as_outcome(source, result)}
        return inputs

    def _analyse(self, pool: Pool, work: Work, destinations: list[Destination], progress: Progress) -> None:
        waiting = progress.record_finished(work, destinations, was_skipped=True)
        for folder in {each.folder for each in destinations} - {each.folder for each in waiting}:
            clear_up(folder)
        outcomes = self._outcomes(pool, work, waiting)
        try:
            if waiting:
                progress.save()
            with closing(outcomes):
                for destination, outcome in outcomes:
                    progress.record(destination.source, outcome)
        except BaseException:
            pool.close()
            with suppress(OSError):  # such as a full disk, of which the first error tells
                progress.record_finished(work, waiting, was_skipped=False)
                progress.save()
            raise
        progress.save(is_final=True)

    def _outcomes(self, pool: Pool, work: Work, destinations: list[Destination]) -> Outcomes:
        """Nothing is analysed before the first outcome is asked for, but a fault of the model is raised at once."""
        if destinations and self._options.scheduler:
            from stainseg_monai.cohort.cluster import run_on_cluster

            pool.close()
            return run_on_cluster(self._options.scheduler, work, destinations)
        try:
            is_on_cpu = not destinations or pool.submit(Work.compile).result()
        except Crash as crash:
            remedy = "check the installation and device"
            raise StainsegError(f"loading the model crashed the process ({crash}); {remedy}") from crash
        return self._analysed(pool, destinations, is_shared=pool.size == 1 or not is_on_cpu)

    def _analysed(self, pool: Pool, destinations: list[Destination], is_shared: bool) -> Outcomes:
        calls = calls_for_images([each.identity.bounds.area for each in destinations], self._cores, is_shared)
        for index, result in run_calls(pool, Work.analyse_all, destinations, calls, self._cores):
            if isinstance(result, Crash):
                clear_up(destinations[index].folder)
            yield destinations[index], _as_outcome(destinations[index].source, result)


def _as_outcome(source: Source, result: Outcome | Crash) -> Outcome:
    return result if isinstance(result, Outcome) else Outcome(error=str(crashed(source.image, result)))


def _as_sources(items: list[Input], output_dir: Path) -> list[Source]:
    paths = [item for item in items if isinstance(item, str | Path)]
    others = (item for item in items if not isinstance(item, str | Path))
    sources = [item if isinstance(item, Source) else Source.from_item(item) for item in others]
    return [*list_images(paths, leave_out=output_dir), *sources]


def _without_repeats(sources: Iterable[Source]) -> list[Source]:
    unique: dict[tuple, Source] = {}
    for source in sources:
        key = source.image.resolve(), source.scene, source.mpp, source.region and source.region.resolve()
        if (first := unique.setdefault(key, source)).columns != source.columns and source.columns:
            logger.warning("%s: is listed twice with different columns; it counts once, by the first", first.image)
    return list(unique.values())
