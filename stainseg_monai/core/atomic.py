"""Files and folders that appear whole or not at all, whenever a process is killed and whoever else is writing."""

import glob
import hashlib
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock

from stainseg_monai.core.errors import StainsegError

_HELD: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


def _companion(path: Path, tag: str) -> Path:
    """A hidden neighbour that is named after `path` alone, so that the next process finds what a killed one left."""
    return path.with_name(f".{tag}-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")


def _lock_file(path: Path) -> Path:
    return _companion(path.with_name(path.name.casefold()), "lock").absolute()


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other thread or process holds `path`. The system frees the lock of one that dies."""
    lock = _lock_file(path)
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
def scratch_file(path: Path, then: Callable[[Path], object]) -> Iterator[Path]:
    """Yield a scratch path beside `path`. If the block succeeds, the file is flushed to disk and passed to `then`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name stays last, since some writers choose a format by its suffix.
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name[-100:]}")
    try:
        yield scratch
        flush(scratch)
        then(scratch)
    finally:
        scratch.unlink(missing_ok=True)


def whole_file(path: Path) -> AbstractContextManager[Path]:
    """Yield a scratch path, which replaces `path` if the block succeeds. For users' folders, use `Guard` instead."""
    return scratch_file(path, then=lambda scratch: scratch.replace(path))


def write_bytes(path: Path, content: bytes) -> None:
    with whole_file(path) as scratch:
        scratch.write_bytes(content)


def remove_partial_files(path: Path) -> None:
    """Delete what killed writers of `path` left. Every writer must hold a lock that the caller holds now."""
    for scratch in path.parent.glob(f".partial-????????-{glob.escape(path.name[-100:])}"):
        scratch.unlink()


def unused_name(path: Path) -> Path:
    """The first of `nuclei.kept.csv`, `nuclei.kept-2.csv` and so on that is free."""
    stem = Path(path.stem).stem if path.stem.lower().endswith((".ome", ".nii")) else path.stem
    tags = (f"kept-{number}" if number > 1 else "kept" for number in itertools.count(1))
    names = (path.with_name(f"{stem}.{tag}{path.name.removeprefix(stem)}") for tag in tags)
    return next(name for name in names if not os.path.lexists(name))


@contextmanager
def reserved_folder(path: Path) -> Iterator[Path]:
    """Lock the folder, and finish or undo a replacement that was killed. Yields its path, with a link followed."""
    if path.is_symlink():
        link, path = path, path.resolve()
        if not path.parent.is_dir():
            raise StainsegError(f"{link}: is a link to {path}, which is not there; connect it, or remove the link")
    with locked(path):
        _settle(path)
        yield path


@contextmanager
def whole_folder(path: Path, replaces: Collection[str] | Callable[[Path], Collection[str]]) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` if the block succeeds.

    Args:
        path: the folder, or a link to it.
        replaces: the names of the earlier folder's entries to delete; all others are moved into the new one.
            A function is called with the finished scratch folder, just before the exchange, to give the names.
    """
    with reserved_folder(path) as path:
        scratch = _companion(path, "partial")
        scratch.mkdir()
        try:
            yield scratch
            for file in scratch.rglob("*"):
                if file.is_file():
                    flush(file)
            if path.exists():
                names = replaces(scratch) if callable(replaces) else replaces
                _companion(path, "outdated").write_text(json.dumps({"folder": path.name, "files": sorted(names)}))
                shutil.copymode(path, scratch)
                path.rename(_companion(path, "replaced"))
            scratch.rename(path)
        finally:
            _settle(path)


def restore_folders(parent: Path) -> None:
    """Finish or undo every replacement in `parent` that was killed, so that no folder stays hidden."""
    for journal in parent.glob(".outdated-*"):
        if name := _read_journal(journal).get("folder"):
            with reserved_folder(parent / name):
                pass


def clear_up(path: Path) -> None:
    """Remove what a killed writer left of this folder. Such a writer always leaves its lock's file."""
    if _lock_file(path.resolve()).exists():
        with reserved_folder(path):
            pass


def _read_journal(journal: Path) -> dict:
    with suppress(OSError, ValueError):
        return json.loads(journal.read_bytes())
    return {}


def _settle(path: Path) -> None:
    earlier, journal = _companion(path, "replaced"), _companion(path, "outdated")
    if earlier.exists() and not path.exists():
        earlier.rename(path)
    elif earlier.is_symlink():  # as 0.2.0 left a result folder that was a link
        earlier.rename(unused_name(path))
    elif earlier.exists():
        outdated = _read_journal(journal).get("files", [])
        for entry in earlier.iterdir():
            if entry.name not in outdated:
                place = path / entry.name
                entry.rename(unused_name(place) if os.path.lexists(place) else place)
        shutil.rmtree(earlier)
    journal.unlink(missing_ok=True)
    shutil.rmtree(_companion(path, "partial"), ignore_errors=True)
