"""Count and log what became of each series, without any identifier."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.dicom.series import UnsuitableSeries

logger = logging.getLogger(__name__)


class Outcomes:
    def __init__(self) -> None:
        self.found = self.analysed = self.skipped = self.failed = 0

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        """Log an error in the work on one series, so that the others go on."""
        try:
            yield
        except UnsuitableSeries as error:
            self.skipped += 1
            logger.warning("skipped %s", error)
        except Exception as error:
            self.failed += 1
            logger.error("failed %s", error if isinstance(error, StainsegError) else f"{name}: {_cause(error)}")

    def conclude(self) -> None:
        """Raise an error unless at least one slide was analysed, and none failed or was left out."""
        tally = f"{self.analysed} analysed, {self.skipped} skipped, {self.failed} failed"
        if undone := self.found - self.analysed - self.skipped - self.failed:
            raise StainsegError(f"{tally}; stopped with {undone} to go")
        if self.failed:
            raise StainsegError(f"{tally}, as named above")
        if not self.analysed:
            raise StainsegError(f"{tally}: the input holds no brightfield DICOM slide to analyse")
        logger.info("%s", tally)


@contextmanager
def without_paths(name: str) -> Iterator[None]:
    """Reword an error about the output, whose path may name a patient. One about the series starts with its `name`."""
    try:
        yield
    except StainsegError as error:
        if str(error).startswith(name):
            raise
        raise StainsegError(
            f"{name}: its result folder is a broken link, or holds files that may not be replaced; move it away"
        ) from None


def _cause(error: Exception) -> str:
    """Describe an error without its own message, which may hold a path or a value."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; check that the input can be read, and that the output can be written and has room"
    return f"unexpected {type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}"
