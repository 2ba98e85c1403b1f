"""Analyse several inputs, skipping those that are finished and going on past those that fail."""

import logging
import pickle
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.choices import parse_outputs
from stainseg_monai.analysis.outputs.destinations import Destination, choose_destinations
from stainseg_monai.analysis.outputs.identity import Identity
from stainseg_monai.analysis.outputs.locations import remember_location
from stainseg_monai.analysis.outputs.writing import guard_of_run
from stainseg_monai.cohort.files import CohortFiles
from stainseg_monai.cohort.isolation import ChildProcess, Crash, InProcess
from stainseg_monai.cohort.progress import Progress
from stainseg_monai.cohort.work import Outcome, Work, is_small
from stainseg_monai.core.atomic import clear_up
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.sources import Source, check_shared_mpp

logger = logging.getLogger(__name__)

Input = str | Path | Source | Mapping[str, Any]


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
        with closing(self._executor(work)) as executor:
            inputs = self._identify(executor)
            identities = {source: each for source, each in inputs.items() if isinstance(each, Identity)}
            check_shared_mpp([(source, identity.recorded_size) for source, identity in identities.items()])
            destinations = choose_destinations(identities, self._output_dir)
            progress = Progress(list(inputs), files, is_cohort)
            for source, outcome in inputs.items():
                if isinstance(outcome, Outcome):
                    progress.record(source, outcome)
            self._analyse(executor, work, destinations, progress)
        return [self._output_dir / folder for folder in progress.folders_or_raise()]

    def _executor(self, work: Work) -> InProcess:
        """A single input stays in this process, since its crash would cost no other."""
        if len(self.sources) > 1:
            try:
                return ChildProcess(work)
            except (pickle.PicklingError, AttributeError, TypeError) as error:  # such as a config's lambda
                logger.info("Working in this process, where a decoder's crash would end the run: %s", error)
        return InProcess(work)

    def _identify(self, executor: InProcess) -> dict[Source, Identity | Outcome]:
        """Every file is opened first, so that its fault shows now and not hours later."""
        inputs: dict[Source, Identity | Outcome] = {}
        identify = Work.identify if executor.survives_crashes else Work.identify_with_care
        results = executor.map(identify, self.sources, self._analyzer.workers)
        for source, result in zip(self.sources, results, strict=True):
            inputs |= result if isinstance(result, dict) else {source: _as_outcome(source, result)}
        return inputs

    def _analyse(self, executor: InProcess, work: Work, destinations: list[Destination], progress: Progress) -> None:
        for destination in destinations:
            remember_location(destination.source.image, destination.identity.content)
        waiting = progress.record_finished(work, destinations, was_skipped=True)
        for folder in {each.folder for each in destinations} - {each.folder for each in waiting}:
            clear_up(folder)
        if waiting and not self._options.scheduler and (crash := list(executor.map(Work.compile, [None]))[0]):  # noqa: RUF015
            raise StainsegError(f"loading the model crashed the process ({crash}); check the installation and device")
        try:
            if waiting:
                progress.save()
            with closing(self._outcomes(executor, work, waiting)) as outcomes:
                for destination, outcome in outcomes:
                    progress.record(destination.source, outcome)
        except BaseException:
            executor.close()
            with suppress(OSError):  # such as a full disk, of which the first error tells
                progress.record_finished(work, waiting, was_skipped=False)
                progress.save()
            raise
        progress.save(is_final=True)

    def _outcomes(
        self, executor: InProcess, work: Work, destinations: list[Destination]
    ) -> Generator[tuple[Destination, Outcome], None, None]:
        if self._options.scheduler:
            from stainseg_monai.cohort.cluster import run_on_cluster

            executor.close()
            yield from run_on_cluster(self._options.scheduler, work, destinations)
            return
        # A slide's tiles keep all processor cores busy. A small image has few tiles, so several run at once.
        for are_small, group in groupby(destinations, key=is_small):
            share = list(group)
            with closing(executor.map(Work.analyse, share, work.analyzer.workers if are_small else 1)) as results:
                for destination, result in zip(share, results, strict=True):
                    if isinstance(result, Crash):
                        clear_up(destination.folder)
                    yield destination, _as_outcome(destination.source, result)


def _as_outcome(source: Source, result: Outcome | Crash) -> Outcome:
    if isinstance(result, Outcome):
        return result
    remedy = "it may be malformed, or too large for the memory; export it again from the scanner"
    return Outcome(error=f"{source.image}: reading it crashed the process ({result}); {remedy}")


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
