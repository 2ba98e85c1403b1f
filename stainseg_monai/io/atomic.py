"""Files and folders that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _hidden_sibling(path: Path, tag: str) -> Path:
    # The name stays last, since some writers choose a format by its suffix.
    return path.with_name(f".{tag}-{uuid.uuid4().hex[:8]}-{path.name[-100:]}")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _hidden_sibling(path, "partial")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path, replaces: frozenset[str]) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` if the block succeeds.

    Of an earlier folder's entries, those named in `replaces` go and all others stay.
    """
    scratch = _hidden_sibling(path, "partial")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for file in scratch.iterdir():
            _flush(file)
        if not path.exists():
            scratch.rename(path)
            return
        earlier = path.rename(_hidden_sibling(path, "replaced"))
        scratch.rename(path)
        for entry in earlier.iterdir():
            if entry.name not in replaces:
                entry.rename(path / entry.name)
        shutil.rmtree(earlier)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_bytes(path: Path, content: bytes) -> None:
    with whole_file(path) as scratch:
        scratch.write_bytes(content)
