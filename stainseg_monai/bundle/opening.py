"""Open the bundle that a config belongs to."""

import sys
from pathlib import Path
from types import TracebackType

from stainseg_monai.core.bundle import DEFAULT_WEIGHTS, Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.process import freeze_imports, tune_process


def open_bundle(bundle_root: str | Path, weights: str = DEFAULT_WEIGHTS) -> Bundle:
    """The bundle at a config's `bundle_root`.

    Under `python -m monai.bundle`, the process is ours: it is tuned as `stainseg`'s is, and bad input from here on
    ends in one line, not in MONAI's nested tracebacks.
    """
    if is_monai_command():
        sys.excepthook = _report
        tune_process()
        freeze_imports()
    root = Path(str(bundle_root))  # MONAI's command line makes a number of a folder named `2024`
    if not (root / "configs" / "metadata.json").is_file():
        raise StainsegError(
            f"bundle_root is {str(root)!r}, which holds no bundle; add --bundle_root with the folder above configs/"
        )
    return Bundle(root, weights)


def is_monai_command() -> bool:
    """Whether this process is `python -m monai.bundle`, and not someone's own program."""
    return getattr(sys.modules["__main__"], "__package__", None) == "monai.bundle"


def _report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, StainsegError):
        cause = cause.__cause__
    if cause is None:
        sys.__excepthook__(kind, error, traceback)
    else:
        print(f"stainseg: {cause}", file=sys.stderr)
