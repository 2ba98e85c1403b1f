"""Read columns and single rows of `nuclei.csv`, which may be too large to hold."""

import csv
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from stainseg_monai.apps.viewer.places import Places, type_codes
from stainseg_monai.core.errors import StainsegError

_CHUNK_BYTES = 2**20
_KEPT_COLUMNS = 4
_NOT_MEASUREMENTS = {"id", "x_px", "y_px", "x_um", "y_um", "type", "region", "on_border"}


class TableFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._header = _cells(file.readline())
            self._first_row_at = file.tell()
        if not {"id", "x_px", "y_px"} <= set(self._header):
            raise self._changed("the columns id, x_px and y_px are not all there")
        self.measurements = [name for name in self._header if name not in _NOT_MEASUREMENTS]
        self.column = lru_cache(_KEPT_COLUMNS)(self._read_column)
        self._row_starts = np.zeros(0, np.int64)

    def read_places(self, types: Sequence[str]) -> Places:
        """Read each nucleus's place and type in one pass, which also notes where each row starts."""
        fields = [("id", "i4"), ("x_px", "f4"), ("y_px", "f4")]
        if is_typed := bool(types) and "type" in self._header:
            fields.append(("type", f"U{max(map(len, types)) + 1}"))
        parts, lengths = [], [np.array([self._first_row_at])]
        for lines in self._chunks():
            rows = self._parse(lines, fields)
            codes = type_codes(rows["type"], types) if is_typed else np.zeros(len(rows), np.uint8)
            parts.append(Places(rows["id"].copy(), rows["x_px"].copy(), rows["y_px"].copy(), codes))
            lengths.append(np.fromiter(map(len, lines), np.int64))
        self._row_starts = np.cumsum(np.concatenate(lengths))
        return Places.joined(parts)

    def row(self, index: int) -> dict[str, str]:
        """The cells of the nucleus at this index of `read_places`."""
        with self._path.open("rb") as file:
            file.seek(self._row_starts[index])
            return dict(zip(self._header, _cells(file.readline()), strict=False))

    def _read_column(self, name: str) -> np.ndarray:
        """A column's values, with NaN for an empty cell, such as a lone nucleus's distance to its neighbour."""
        texts = (self._parse(lines, [(name, "S24")])[name] for lines in self._chunks())
        try:
            parts = [np.where(text == b"", b"nan", text).astype(np.float32) for text in texts]
        except ValueError as error:
            raise StainsegError(f"{self._path}: the column {name} does not hold numbers; choose another") from error
        return np.concatenate([np.zeros(0, np.float32), *parts])

    def _chunks(self) -> Iterator[list[bytes]]:
        with self._path.open("rb") as file:
            file.seek(self._first_row_at)
            while lines := file.readlines(_CHUNK_BYTES):
                yield lines

    def _parse(self, lines: list[bytes], fields: list[tuple[str, str]]) -> np.ndarray:
        columns = [self._header.index(name) for name, _ in fields]
        try:
            rows = np.loadtxt(lines, fields, None, ",", usecols=columns, quotechar='"', encoding="utf-8", ndmin=1)
        except ValueError as error:
            raise self._changed(str(error)) from error
        if len(rows) != len(lines):
            raise self._changed("not every line is a nucleus")
        return rows

    def _changed(self, cause: str) -> StainsegError:
        return StainsegError(f"{self._path}: not as stainseg wrote it ({cause}); restore it, or run the slide again")


def _cells(line: bytes) -> list[str]:
    return next(csv.reader([line.decode("utf-8-sig", errors="replace")]), [])
