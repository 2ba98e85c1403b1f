"""What is done with each input of a run, whether in this process, in a child process or on a cluster."""

import errno
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.destinations import Destination
from stainseg_monai.analysis.outputs.identity import Identity
from stainseg_monai.analysis.outputs.summaries import missing_outputs, read_summary
from stainseg_monai.analysis.outputs.writing import identify, write_result
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard
from stainseg_monai.io.slides.vendor import check_opens_safely
from stainseg_monai.io.sources import Source

logger = logging.getLogger(__name__)

_SMALL_PIXELS = 2048**2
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

    def identify(self, source: Source) -> dict[Source, Identity] | Outcome:
        try:
            return identify(source, self.analyzer, self.outputs)
        except Exception as error:
            return failure(source, error)

    def identify_with_care(self, source: Source) -> dict[Source, Identity] | Outcome:
        """For a process that must not crash: another one tries to open the file first."""
        try:
            check_opens_safely(source.image)
        except Exception as error:
            return failure(source, error)
        return self.identify(source)

    def compile(self, _: object = None) -> None:
        """Load the networks, since a wrong device or damaged weights are no input's fault."""
        self.analyzer.compile()

    def remaining_outputs(self, destination: Destination, folder: Path) -> list[str] | None:
        """The outputs to write, or None if the folder has them all."""
        missing = missing_outputs(folder, read_summary(folder), destination.identity.fingerprint, self.outputs)
        return self.outputs if missing is None else missing or None

    def analyse(self, destination: Destination, progress: bool = True) -> Outcome:
        try:
            with destination.reserved() as folder:
                if (outputs := self.remaining_outputs(destination, folder)) is not None:
                    progress = progress and not is_small(destination)
                    write_result(self.analyzer, destination, folder, outputs, self.guard, progress, self.cohort_page)
            return Outcome(folder.name, was_skipped=outputs is None)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
                raise StainsegError(
                    f"{destination.folder.parent}: {error.strerror}; finished results are kept, so free some space "
                    "and repeat the command"
                ) from error
            return failure(destination.source, error)


def is_small(destination: Destination) -> bool:
    """Whether the image has too few tiles to keep every processor core busy."""
    return destination.identity.bounds.area <= _SMALL_PIXELS


def failure(source: Source, error: Exception) -> Outcome:
    logger.debug("%s failed", source.image, exc_info=error)
    if isinstance(error, StainsegError):
        return Outcome(error=str(error))
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(error=f"{source.image}: failed ({cause}); check that the file is whole, or copy it again")
