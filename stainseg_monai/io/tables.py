"""CSV files that spreadsheets open safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from stainseg_monai.core.atomic import write_bytes


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], for_excel: bool = False) -> None:
    """Excel reads UTF-8 as such only after a byte order mark."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in [header, *rows])
    write_bytes(path, text.getvalue().encode("utf-8-sig" if for_excel else "utf-8", errors="replace"))


def as_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The same table for a terminal."""
    cells = [[f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
