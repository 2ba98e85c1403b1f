"""Analyse several inputs, skipping those that are finished and going on past those that fail."""

import errno
import logging
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.dicom_sinks import DICOM_SINKS, as_dicom_source
from stainseg_monai.analysis.outputs.jobs import Job, is_finished, plan_jobs, read_summary
from stainseg_monai.analysis.outputs.writing import parse_outputs, reserved_results, write_results
from stainseg_monai.analysis.tiling import map_in_order
from stainseg_monai.cohort.table import has_cohort, write_cohort
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.annotations.regions import read_region
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.manifest import is_manifest
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.vendor import check_opens_safely

logger = logging.getLogger(__name__)

_SMALL_PIXELS = 2048**2
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def list_items(inputs: str | Path | Iterable[str | Path]) -> list[dict[str, Any]]:
    """Files, folders and manifests as the items of a MONAI dataset."""
    paths = list(map(Path, [inputs] if isinstance(inputs, str | Path) else inputs))
    in_cohort = any(path.is_dir() or is_manifest(path) for path in paths)
    return [
        {
            "image": str(entry.image),
            "mpp": entry.mpp,
            "region": entry.region and str(entry.region),
            "in_cohort": in_cohort,
        }
        for entry in list_images(paths)
    ]


class Outcome(NamedTuple):
    """Of one job: its folder, or why it has none."""

    folder: Path | None = None
    was_skipped: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Work:
    """What is done with each job, here or on a cluster's worker."""

    analyzer: Analyzer
    output_dir: Path
    outputs: list[str]

    def __call__(self, job: Job, progress: bool = False) -> Outcome:
        """Raises only what would fail every later job too."""
        try:
            with reserved_results(job, self.output_dir) as folder:
                if not (skip := is_finished(folder, job.fingerprint(self.analyzer, self.outputs))):
                    write_results(self.analyzer, job, folder, self.outputs, progress)
            return Outcome(folder, skip)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
                raise StainsegError(
                    f"{self.output_dir}: {error.strerror}; finished results are kept, so free some space and repeat "
                    "the command"
                ) from error
            return _failure(job, error)


def _failure(job: Job, error: Exception) -> Outcome:
    logger.debug("%s failed", job.image, exc_info=error)
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(error=str(error) if isinstance(error, StainsegError) else f"{job.image}: failed ({cause})")


class Batch:
    """What `stainseg run` and a bundle's `evaluator` both run. An item's own `mpp` or `region` wins.

    With the address of a Dask `scheduler`, its workers do the work.
    """

    def __init__(
        self,
        analyzer: Analyzer,
        items: Sequence[dict[str, Any]],
        output_dir: str | Path,
        mpp: float | None = None,
        outputs: str | Iterable[str] | None = None,
        region: str | Path | None = None,
        scheduler: str | None = None,
    ) -> None:
        self._work, self._scheduler = Work(analyzer, Path(output_dir), parse_outputs(outputs)), scheduler
        common_mpp = None if mpp is None else PixelSize.stated(mpp).x
        regions = [item.get("region") or region for item in items]
        self.jobs = plan_jobs(
            Job(Path(item["image"]), item.get("mpp") or common_mpp, None if own is None else Path(own))
            for item, own in zip(items, regions, strict=True)
        )
        self._is_cohort = len(self.jobs) > 1 or any(item.get("in_cohort") for item in items)

    def run(self) -> list[Path]:
        """The result folders. If any input failed, raises once the others are done."""
        output_dir = self._work.output_dir
        if not self.jobs:
            raise StainsegError("no input given; name an image, a slide, a folder or a manifest")
        if output_dir.is_file():
            raise StainsegError(f"{output_dir}: is a file; name a folder for the output")
        if not self._scheduler:
            _ = self._work.analyzer.settings  # a wrong device or damaged weights are no input's fault
        outcomes = {}
        with closing(self._outcomes()) as stream:
            for job, outcome in stream:
                outcomes[job] = outcome
                self._announce(job, outcome, len(outcomes))
        errors = {job: outcome.error for job, outcome in outcomes.items() if outcome.error}
        if self._is_cohort or has_cohort(output_dir):
            records = {job.source_id: _record(job, errors.get(job)) for job in self.jobs}
            logger.info("The cohort's page: %s", write_cohort(output_dir, records))
        if errors and len(self.jobs) == 1:
            raise StainsegError(errors[self.jobs[0]])
        if errors:
            names = ", ".join(job.image.name for job in list(errors)[:5]) + ", …" * (len(errors) > 5)
            raise StainsegError(f"{len(errors)} of {len(self.jobs)} inputs failed, as named above: {names}")
        return [folder for job in self.jobs if (folder := outcomes[job].folder)]

    def _outcomes(self) -> Generator[tuple[Job, Outcome], None, None]:
        # Every file is opened first, so that its fault shows now and not hours in.
        pixels = {}
        for job in self.jobs:
            try:
                pixels[job] = self._checked_size(job)
            except Exception as error:
                yield job, _failure(job, error)
        if self._scheduler:
            from stainseg_monai.cohort.cluster import run_on_cluster

            yield from run_on_cluster(self._scheduler, self._work, list(pixels))
            return
        # A slide's tiles keep all cores busy. Small images have but one, so several run at once.
        for are_small, jobs in groupby(pixels, key=lambda job: pixels[job] <= _SMALL_PIXELS):
            if are_small:
                yield from map_in_order(lambda job: (job, self._work(job)), jobs, self._work.analyzer.workers)
            else:
                yield from ((job, self._work(job, progress=True)) for job in jobs)

    def _checked_size(self, job: Job) -> int:
        check_opens_safely(job.image)
        with open_slide(job.image) as slide:
            if job.mpp is None:
                slide.pixel_size()
            if job.region:
                read_region(job.region, slide)
            if DICOM_SINKS.keys() & self._work.outputs:
                as_dicom_source(slide)
            return slide.bounds.area

    def _announce(self, job: Job, outcome: Outcome, count: int) -> None:
        place = f"[{count}/{len(self.jobs)}] " if len(self.jobs) > 1 else ""
        if outcome.folder:
            nuclei, already = read_summary(outcome.folder).get("nuclei"), "already " * outcome.was_skipped
            logger.info("%s%s: %s nuclei, %sin %s", place, job.image.name, nuclei, already, outcome.folder)
        elif place:
            logger.error("%s%s", place, outcome.error)


def _record(job: Job, error: str | None) -> dict[str, str] | None:
    """Results carry file names, but not the folders above them, which may be named after patients."""
    if error is None:
        return None
    for path in filter(None, (job.image, job.region)):
        error = error.replace(str(path.absolute()), path.name).replace(str(path), path.name)
    return {"input": job.image.name, "region": job.region.name if job.region else "", "error": error}
