"""The guard through which every command replaces and deletes files in users' folders.

A command may replace or delete only a file that stainseg wrote and that nobody has changed since, and never one of
its own inputs. To know such files, each folder that is written to holds a hidden record of their checksums.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stainseg_monai.core.atomic import locked, remove_partial_files, scratch_file, unused_name, write_bytes
from stainseg_monai.core.errors import StainsegError

logger = logging.getLogger(__name__)

RECORD = ".stainseg-files"
RECORD_FORMAT = 1
_ALWAYS_REWRITTEN = 64  # a record of more files is appended to, so that writing a file does not take ever longer


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def set_aside(path: Path, reason: str = "was changed after stainseg wrote it") -> Path:
    """Rename `nuclei.csv` to `nuclei.kept.csv`, or the next such name that is free, and tell the user."""
    kept = path.rename(unused_name(path))
    logger.warning("%s %s, so it is kept as %s", path, reason, kept)
    return kept


class Guard:
    """Writes and deletes a command's files. Make one for each command, and use it from any thread.

    | The file that is in the way | What happens |
    |---|---|
    | We wrote it, and it is unchanged | It is replaced or deleted. |
    | We wrote it, and it was changed | It is renamed to `NAME.kept.SUFFIX`, and the user is told. |
    | We did not write it, or it is an input | It stays. Writing raises `StainsegError`, and deleting does nothing. |

    Args:
        inputs: the files that the command reads. A folder stands for all that it holds, and None is passed over.
        is_legacy: recognizes a file that 0.2.0 wrote, which recorded no checksums. It counts as ours but changed.
        is_sealed: recognizes a file that holds a checksum of itself and is unchanged. Such a file needs no record.
    """

    def __init__(
        self,
        inputs: Iterable[str | Path | None] = (),
        is_legacy: Callable[[Path], bool] | None = None,
        is_sealed: Callable[[Path], bool] | None = None,
    ) -> None:
        self._inputs = {_identity(Path(path)) for path in inputs if path} - {None}
        self._is_legacy, self._is_sealed = is_legacy, is_sealed
        self._records: dict[Path, _Record] = {}

    def recognizing(self, is_legacy: Callable[[Path], bool]) -> "Guard":
        """A guard of the same inputs, with another `is_legacy`."""
        twin = Guard(is_legacy=is_legacy)
        twin._inputs = self._inputs
        return twin

    def is_input(self, path: Path) -> bool:
        """Whether it is an input or lies in one, under any spelling of its path."""
        return path.exists() and any(_identity(each) in self._inputs for each in (path, *path.resolve().parents))

    def wrote(self, path: Path) -> bool:
        """Whether stainseg wrote a file of this name here, changed since or not."""
        return path.is_file() and bool(self._recorded(path) or (self._is_legacy and self._is_legacy(path)))

    def is_unchanged(self, path: Path) -> bool:
        recorded = self._recorded(path)
        return bool(recorded) and path.is_file() and not path.is_symlink() and checksum(path) in recorded

    def may_write(self, path: Path) -> bool:
        return not (path.exists() or path.is_symlink()) or (not self.is_input(path) and self.wrote(path))

    def check(self, *paths: Path) -> None:
        """Raise unless all may be written. Call it before long work, so that a refusal comes at once."""
        for path in paths:
            self.refuse_input(path)
            if not self.may_write(path):
                raise _refusal(path, "was not written by stainseg")

    def refuse_input(self, path: Path) -> None:
        if self.is_input(path):
            raise _refusal(path, "is an input of this command")

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """Yield a scratch path, which becomes `path` if the block succeeds."""
        self.check(path)
        with scratch_file(path, then=lambda scratch: self._put_in_place(scratch, path)) as scratch:
            yield scratch

    def write(self, path: Path, content: bytes) -> None:
        with self.replacing(path) as scratch:
            scratch.write_bytes(content)

    def remove(self, path: Path) -> None:
        """Delete an outdated file of ours, or set it aside if it was changed. Any other file stays."""
        if path.exists() and self.may_write(path):
            with locked(path.parent / RECORD):
                if self.is_unchanged(path):
                    path.unlink()
                else:
                    self._set_aside(path)
                self._record(path).set(path.name, [])

    def adopt(self, *paths: Path) -> None:
        """Record files that this command has just written by other means, such as into a new folder."""
        for path in paths:
            with locked(path.parent / RECORD):
                self._record(path).set(path.name, [checksum(path)])

    def _put_in_place(self, scratch: Path, path: Path) -> None:
        new = checksum(scratch)
        with locked(path.parent / RECORD):
            self.check(path)
            record, old = self._record(path), checksum(path) if path.exists() else None
            if old and (path.is_symlink() or old not in (new, *self._recorded(path))):
                self._set_aside(path)
                old = None
            if self._is_sealed and self._is_sealed(scratch):
                scratch.replace(path)
                return
            # Both checksums count during the renaming, so that a kill leaves a file that is known to be ours.
            record.set(path.name, [new, old] if old else [new])
            scratch.replace(path)
            record.set(path.name, [new])

    def _set_aside(self, path: Path) -> None:
        if self._recorded(path):
            set_aside(path)
        else:
            set_aside(path, "may have been edited since stainseg wrote it")

    def _record(self, path: Path) -> "_Record":
        file = path.parent.absolute() / RECORD
        return self._records.setdefault(file, _Record(file))

    def _recorded(self, path: Path) -> list[str]:
        if self._is_sealed and path.is_file() and self._is_sealed(path):
            return [checksum(path)]
        return self._record(path).read().get(path.name, [])


def opens_with(*openings: bytes) -> Callable[[Path], bool]:
    """An `is_legacy` for files that start in a known way, with or without a byte order mark."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(1024).removeprefix(b"\xef\xbb\xbf").startswith(openings)

    return matches


def _refusal(path: Path, cause: str) -> StainsegError:
    return StainsegError(f"{path}: {cause}, so it is not replaced; name another output, or move it away")


def _identity(path: Path) -> tuple[int, int] | Path | None:
    """The same for every link to a file, and for every letter case where the file system ignores that."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


class _Record:
    """The checksums of one folder's files, as lines of JSON. A later line overrides an earlier one."""

    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, 0
        self._checksums: dict[str, list[str]] = {}
        self._read_at: tuple[int, ...] = ()

    def read(self) -> dict[str, list[str]]:
        if (stamp := self._stamp()) != self._read_at:
            lines, checksums = self._path.read_bytes().splitlines() if stamp else [], {}
            for line in lines:
                with suppress(ValueError, TypeError, KeyError):  # a line that a kill has cut short
                    entry = json.loads(line)
                    checksums[entry["file"]] = entry["sha256"]
            self._checksums, self._lines, self._read_at = checksums, len(lines), stamp
        return self._checksums

    def set(self, name: str, checksums: list[str]) -> None:
        """The caller holds the record's lock."""
        if self.read().get(name) == checksums:
            return
        self._checksums[name] = checksums
        if len(self._checksums) > _ALWAYS_REWRITTEN and self._lines < 4 * len(self._checksums):
            with self._path.open("ab") as file:
                file.write(self._line(name))
            self._lines += 1
        else:
            names = sorted(filter(self._checksums.get, self._checksums))
            remove_partial_files(self._path)
            write_bytes(self._path, b"".join(map(self._line, names)))
            self._lines = len(names)
        self._read_at = self._stamp()

    def _line(self, name: str) -> bytes:
        return b"\n" + json.dumps({"format": RECORD_FORMAT, "file": name, "sha256": self._checksums[name]}).encode()

    def _stamp(self) -> tuple[int, ...]:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()
