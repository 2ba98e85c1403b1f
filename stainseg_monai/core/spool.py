"""Numbers that wait on disk, so that memory does not grow with a slide."""

import tempfile
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

import numpy as np

_IN_MEMORY_BYTES = 2**20


class Spool:
    """Appends rows of float32 values under keys, and reads one column of one key at a time.

    Args:
        folder: where its nameless file is kept, once there is a megabyte. The system's temporary folder may be
            held in memory.
    """

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self._blocks: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)

    def append(self, key: Hashable, columns: np.ndarray) -> None:
        """`columns` is C×N."""
        self._blocks[key].append((self._file.seek(0, 2), columns.shape[1]))
        self._file.write(columns.astype(np.float32).tobytes())

    def column(self, key: Hashable, index: int) -> np.ndarray:
        values, filled = np.empty(sum(count for _, count in self._blocks[key]), np.float32), 0
        for start, count in self._blocks[key]:
            self._file.seek(start + index * count * values.itemsize)
            self._file.readinto(values[filled : filled + count].data)
            filled += count
        return values

    def close(self) -> None:
        self._file.close()
