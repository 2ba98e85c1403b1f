"""What is done with each input of a run, whether in this process, in a child process or on a cluster."""

import errno
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.destinations import Destination
from stainseg_monai.analysis.outputs.identity import Identity
from stainseg_monai.analysis.outputs.locations import remember_location
from stainseg_monai.analysis.outputs.summaries import missing_outputs, read_summary
from stainseg_monai.analysis.outputs.writing import identify, write_result
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard
from stainseg_monai.core.parallel import map_in_order
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries
from stainseg_monai.io.slides.vendor import check_opens_safely
from stainseg_monai.io.sources import Source

logger = logging.getLogger(__name__)

_QUICK_PIXELS = 2048**2  # too few for a progress bar
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Outcome(NamedTuple):
    """How an input ended: with the name of its result folder, or with an error."""

    folder: str | None = None
    was_skipped: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Work:
    """The steps of a run. They report an input's fault in what they return, and raise only what ends the whole run."""

    analyzer: Analyzer
    outputs: list[str]
    guard: Guard
    cohort_page: str | None = None

    def in_worker(self) -> "Work":
        """Set up a worker process, and return its state."""
        silence_dicom_libraries()
        return self

    def identify(self, sources: Sequence[Source], _cores: int) -> list[dict[Source, Identity] | Outcome]:
        return [self._identify(source, with_care=False) for source in sources]

    def identify_with_care(self, sources: Sequence[Source], _cores: int) -> list[dict[Source, Identity] | Outcome]:
        """For a process that must not crash: another one tries to open each file first."""
        return [self._identify(source, with_care=True) for source in sources]

    def compile(self) -> bool:
        """Load the networks, since a wrong device or damaged weights are no input's fault. True if they use the CPU."""
        return self.analyzer.is_on_cpu

    def analyse_all(self, destinations: Sequence[Destination], cores: int) -> list[Outcome]:
        """Several images get a core each, and a single one gets them all."""
        at_once = min(cores, len(destinations))
        work = replace(self, analyzer=self.analyzer.limited_to(cores // at_once))
        shows_progress = len(destinations) == 1 and cores >= self.analyzer.workers  # no other bar is on the screen
        return list(map_in_order(lambda each: work.analyse(each, shows_progress), destinations, at_once))

    def remaining_outputs(self, destination: Destination, folder: Path) -> list[str] | None:
        """The outputs to write, or None if the folder has them all."""
        missing = missing_outputs(folder, read_summary(folder), destination.identity.fingerprint, self.outputs)
        return self.outputs if missing is None else missing or None

    def analyse(self, destination: Destination, progress: bool = True) -> Outcome:
        try:
            with destination.reserved() as folder:
                if (outputs := self.remaining_outputs(destination, folder)) is not None:
                    progress = progress and destination.identity.bounds.area > _QUICK_PIXELS
                    write_result(self.analyzer, destination, folder, outputs, self.guard, progress, self.cohort_page)
            return Outcome(folder.name, was_skipped=outputs is None)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
                raise StainsegError(
                    f"{destination.folder.parent}: {error.strerror}; finished results are kept, so free some space "
                    "and repeat the command"
                ) from error
            return failure(destination.source, error)

    def _identify(self, source: Source, with_care: bool) -> dict[Source, Identity] | Outcome:
        try:
            if with_care:
                check_opens_safely(source.image)
            identities = identify(source, self.analyzer, self.outputs)
        except Exception as error:
            return failure(source, error)
        for identity in identities.values():
            remember_location(source.image, identity.content)
        return identities


def failure(source: Source, error: Exception) -> Outcome:
    logger.debug("%s failed", source.image, exc_info=error)
    if isinstance(error, StainsegError):
        return Outcome(error=str(error))
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(error=f"{source.image}: failed ({cause}); check that the file is whole, or copy it again")
