"""Give commands their flags, and turn the text of options into values."""

import functools
import inspect
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import Option, Options

Number = TypeVar("Number", int, float)
STARTED: ContextVar[float] = ContextVar("started")  # so that --minutes counts the imports too


def with_options(offered: Mapping[str, Option]) -> Callable[[Callable], Callable]:
    """Give a command a flag for each of the `offered` options. It receives them as `options`, checked.

    The command's docstring must end with its `Args` section. A parameter of its own hides the option of that name.
    """

    def decorate(command: Callable) -> Callable:
        own = {name: given for name, given in inspect.signature(command).parameters.items() if name != "options"}
        added = {name: option for name, option in offered.items() if name not in own}

        @functools.wraps(command)
        def with_flags(*args: str, **kwargs: str) -> None:
            options = Options(**{name: kwargs.pop(name) for name in added if name in kwargs})  # type: ignore[arg-type]
            command(*args, options=options, **kwargs)

        flags = (
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=o.default) for name, o in added.items()
        )
        with_flags.__signature__ = inspect.Signature([*own.values(), *flags])  # type: ignore[attr-defined]
        with_flags.__doc__ = inspect.cleandoc(command.__doc__ or "") + "".join(
            f"\n    {name}: {option.help}" for name, option in added.items()
        )
        return with_flags

    return decorate


def number(kind: Callable[[str], Number], name: str, text: str | None) -> Number | None:
    try:
        return None if text is None else kind(text)
    except ValueError:
        raise StainsegError(f"--{name} takes a {'whole ' * (kind is int)}number, not {text!r}") from None


def optional_path(text: str | None) -> Path | None:
    return None if text is None else Path(text)


def seconds_since_start() -> float:
    return time.monotonic() - STARTED.get()
