"""Flush growing files to disk in the background, so that little is left to wait for once they are complete."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from stainseg_monai.core.atomic import flush

_SECONDS_BETWEEN = 1.0


class EarlyFlush:
    """Call `keep_up` as the files grow. It starts no thread in the first second, and raises what a flush raised."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files, self._thread = files, ThreadPoolExecutor(1)
        self._last: Future[None] | None = None
        self._due = time.monotonic() + _SECONDS_BETWEEN

    def keep_up(self) -> None:
        if time.monotonic() >= self._due and (not self._last or self._last.done()):
            self._raise_failure()
            self._last, self._due = self._thread.submit(self._flush), time.monotonic() + _SECONDS_BETWEEN

    def close(self) -> None:
        self._thread.shutdown()
        self._raise_failure()

    def _raise_failure(self) -> None:
        """The system reports a failed write only once, so the final flush would not see it."""
        if self._last:
            self._last.result()

    def _flush(self) -> None:
        for file in self._files:
            with suppress(FileNotFoundError, PermissionError):  # not begun yet; or, on Windows, held by its writer
                flush(file)
