"""CSV files: read as people save them, and written so that spreadsheets open them safely."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import charset_normalizer

from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.errors import StainsegError

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
MAX_TABLE_BYTES = 100_000_000
_HARMLESS = re.compile(r"[+-]+|[+-]\d*[.,]?\d+([eE][+-]?\d+)?")


def plain_heading(heading: str) -> str:
    """Without case, punctuation and units in brackets, so that `Pixel size (µm)` becomes `pixelsize`."""
    return re.sub(r"\(.*\)|\[.*\]|[ \xa0_./-]", "", heading.casefold().replace("μ", "u"))


def read_table(path: Path, headings: Collection[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Read a table with any usual separator and encoding, passing over title rows and empty rows.

    Args:
        path: a text file.
        headings: plain headings, the usual one first. The header is the first row that has one of them.

    Returns:
        The header as it is spelt, and each row's line number and cells, which are as many as the headings.
    """
    header, rows = _find_header(path, headings)
    for line, row in rows:
        if any(row[len(header) :]):
            raise StainsegError(f"{path}, line {line}: more cells than headings; quote values that hold the separator")
    return header, [(line, (row + [""] * len(header))[: len(header)]) for line, row in rows if any(row)]


def _find_header(path: Path, headings: Collection[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    text = _text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise StainsegError(f"{path}, line {reader.line_num}: {error}; close the quotation mark") from error
        for place, (_, row) in enumerate(rows):
            if any(plain_heading(cell) in headings for cell in row):
                return row, rows[place + 1 :]
    first = next(iter(headings))
    raise StainsegError(f"{path}: no column is headed {first!r}; add a header row that names it")


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise StainsegError(f"{path}: past the limit of {MAX_TABLE_BYTES // 10**6} MB for a table; split it")
    decoded = charset_normalizer.from_path(path, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if path.suffix.lower() in WORKBOOK_SUFFIXES or decoded is None:
        raise StainsegError(f"{path}: not a text file; save it as 'CSV UTF-8'")
    return str(decoded)


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. A number, or a grade such as `++`, is none."""
    is_formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not _HARMLESS.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def table_bytes(header: Sequence[str], rows: Iterable[Sequence[object]], for_excel: bool = False) -> bytes:
    """A CSV file's content. Excel reads UTF-8 as such only after a byte order mark."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in [header, *rows])
    return text.getvalue().encode("utf-8-sig" if for_excel else "utf-8", errors="replace")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], for_excel: bool = False) -> None:
    """For a folder of our own. In a user's, pass `table_bytes` to `Guard.write`."""
    write_bytes(path, table_bytes(header, rows, for_excel))


def as_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The same table for a terminal."""
    cells = [[f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
