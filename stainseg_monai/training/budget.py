"""A limit on a run's time."""

import time
from collections.abc import Callable

from stainseg_monai.core.errors import StainsegError


class Budget:
    """A limit on wall-clock time, which counts from its creation.

    Args:
        minutes: the limit, or None for no limit.
        seconds_spent: the time that has already gone, such as on start-up.

    Attributes:
        clock: gives the seconds that all budgets and schedules go by. To compare methods on a busy machine, set it on
            the class to `time.process_time`.
    """

    clock: Callable[[], float] = time.monotonic

    def __init__(self, minutes: float | None = None, seconds_spent: float = 0.0) -> None:
        if minutes is not None and (isinstance(minutes, bool) or not isinstance(minutes, int | float) or minutes <= 0):
            raise StainsegError(f"minutes must be a positive number, not {minutes!r}")
        self._seconds = float("inf") if minutes is None else 60 * minutes
        self.minutes = minutes
        self._created = Budget.clock()
        self.spent_before = seconds_spent

    @property
    def spent(self) -> float:
        return self.spent_before + Budget.clock() - self._created

    @property
    def left(self) -> float:
        return self._seconds - self.spent
