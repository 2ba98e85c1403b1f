"""From the text of options to values."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from stainseg_monai.core.errors import StainsegError

Number = TypeVar("Number", int, float)
STARTED: ContextVar[float] = ContextVar("started")  # so that --minutes counts the imports too


def number(kind: Callable[[str], Number], name: str, text: str | None) -> Number | None:
    try:
        return None if text is None else kind(text)
    except ValueError:
        raise StainsegError(f"--{name} takes a {'whole ' * (kind is int)}number, not {text!r}") from None


def optional_path(text: str | None) -> Path | None:
    return None if text is None else Path(text)


def seconds_since_start() -> float:
    return time.monotonic() - STARTED.get()
