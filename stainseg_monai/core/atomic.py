"""Files and folders that appear whole or not at all, whenever a process is killed and whoever else is writing."""

import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock

_HELD: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


def _companion(path: Path, tag: str) -> Path:
    """Hidden, and named after `path` alone, so that the next process finds what a killed one left."""
    return path.with_name(f".{tag}-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other thread or process holds `path`. The system frees the lock of one that dies."""
    lock = _companion(path.with_name(path.name.casefold()), "lock").absolute()
    if lock in _HELD.get():
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock):
        token = _HELD.set(_HELD.get() | {lock})
        try:
            yield
        finally:
            _HELD.reset(token)
            with suppress(OSError):  # Windows keeps an open file; a waiter that locked this one tries again
                lock.unlink()


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name stays last, since some writers choose a format by its suffix.
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name[-100:]}")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with whole_file(path) as scratch:
        scratch.write_bytes(content)


def remove_partial_files(path: Path) -> None:
    """Those of killed writers of `path`. Every writer must hold a lock that the caller holds now."""
    for scratch in path.parent.glob(f".partial-????????-{glob.escape(path.name[-100:])}"):
        scratch.unlink()


@contextmanager
def reserved_folder(path: Path, replaces: frozenset[str], *others: Path) -> Iterator[None]:
    """Lock `path`, and put right what a killed `whole_folder` left of it, and of `others` that its lock guards."""
    with locked(path):
        for folder in (path, *others):
            _settle(folder, replaces)
        yield


@contextmanager
def whole_folder(path: Path, replaces: frozenset[str]) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` if the block succeeds.

    Of an earlier folder's entries, those named in `replaces` go and all others stay.
    """
    with reserved_folder(path, replaces):
        scratch = _companion(path, "partial")
        scratch.mkdir()
        try:
            yield scratch
            for file in scratch.iterdir():
                _flush(file)
            if path.exists():
                path.rename(_companion(path, "replaced"))
            scratch.rename(path)
        finally:
            _settle(path, replaces)


def _settle(path: Path, replaces: frozenset[str]) -> None:
    earlier = _companion(path, "replaced")
    if earlier.exists() and not path.exists():
        earlier.rename(path)
    elif earlier.exists():
        for entry in earlier.iterdir():
            if entry.name not in replaces:
                entry.rename(path / entry.name)
        shutil.rmtree(earlier)
    shutil.rmtree(_companion(path, "partial"), ignore_errors=True)
