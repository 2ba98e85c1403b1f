"""CSV manifests: a row for each image, with its label, pixel size, patient and split."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from stainseg_monai.errors import StainsegError
from stainseg_monai.io.geometry import PixelSize

_COLUMNS = {
    "image": ("image", "slide", "path", "file", "filename"),
    "label": ("label", "labels", "mask", "annotation"),
    "mpp": ("mpp",),
    "group": ("patient", "group", "case"),
    "split": ("split",),
}


@dataclass(frozen=True)
class Entry:
    image: Path
    label: Path | None = None
    mpp: float | None = None
    group: str | None = None
    split: str | None = None


def read_manifest(path: Path) -> list[Entry]:
    """The manifest's rows, with paths resolved against its folder."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise StainsegError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from error
    for delimiter in ",;\t|":
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)]
        for line, row in enumerate(rows, start=1):
            header = [cell.lower() for cell in row]
            if any(name in header for name in _COLUMNS["image"]):
                return _entries(path, header, rows[line:], first_line=line + 1)
    raise StainsegError(f"{path}: no column is headed 'image'; add a header row such as image,mpp")


def _entries(path: Path, header: list[str], rows: list[list[str]], first_line: int) -> list[Entry]:
    entries = []
    for line, row in enumerate(rows, start=first_line):
        if any(row):
            try:
                entries.append(_entry(path.parent, header, row))
            except StainsegError as error:
                raise StainsegError(f"{path}, line {line}: {error}") from None
    if not entries:
        raise StainsegError(f"{path}: no rows below the header; list one image a row")
    return entries


def _entry(folder: Path, header: list[str], row: list[str]) -> Entry:
    if any(row[len(header) :]):
        raise StainsegError("more cells than headings; quote values that hold the separator")
    cells = dict(zip(header, row, strict=False))
    image, label, mpp, group, split = (
        next((cells.get(name) for name in names if name in header), None) for names in _COLUMNS.values()
    )
    if not image:
        raise StainsegError("the image cell is empty; fill it in or delete the row")
    return Entry(
        image=folder / image.replace("\\", "/"),
        label=folder / label.replace("\\", "/") if label else None,
        mpp=PixelSize.stated(mpp).x if mpp else None,
        group=group or None,
        split=split.lower() if split else None,
    )
