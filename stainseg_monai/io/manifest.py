"""CSV manifests: a row for each image, with its label, pixel size, patient and split."""

import csv
import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import charset_normalizer

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize

_COLUMNS = {
    "image": ("image", "slide", "path", "file", "filename", "imagepath", "slidepath", "filepath", "imagefile"),
    "label": ("label", "labels", "mask", "annotation", "class", "diagnosis"),
    "mpp": ("mpp", "pixelsize", "micronsperpixel", "umperpixel"),
    "group": ("patient", "group", "case", "patientid", "caseid"),
    "split": ("split",),
    "centre": ("centre", "center", "site", "hospital", "lab"),
    "bag": ("bag",),
    "region": ("region", "roi"),
}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_MISSING = {"na", "n/a", "#n/a", "nan"}  # as R, Excel and pandas write an empty cell
_WORKBOOKS = (".xlsx", ".xls", ".ods")
MAX_MANIFEST_BYTES = 100_000_000

Row = TypeVar("Row")


@dataclass(frozen=True)
class Entry:
    image: Path
    label: Path | None = None
    mpp: float | None = None
    group: str | None = None
    split: str | None = None
    region: Path | None = None

    @classmethod
    def of_cells(cls, folder: Path, cells: Mapping[str, str]) -> "Entry":
        paths = {key: folder / cells[key].replace("\\", "/") for key in ("image", "label", "region") if cells[key]}
        return cls(
            image=paths["image"],
            label=paths.get("label"),
            region=paths.get("region"),
            mpp=PixelSize.stated(cells["mpp"]).x if cells["mpp"] else None,
            group=cells["group"] or None,
            split=cells["split"].lower() or None,
        )


def is_manifest(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", *_WORKBOOKS)


def split_named(manifest: Path, name: str) -> str:
    if name not in _SPLITS:
        raise StainsegError(f"{manifest}: unknown split {name!r}; use train, validation or test")
    return _SPLITS[name]


def read_manifest(path: Path) -> list[Entry]:
    """The manifest's rows, with paths resolved against its folder."""
    return read_rows(path, lambda cells: Entry.of_cells(path.parent, cells))


def read_rows(path: Path, parse: Callable[[dict[str, str]], Row]) -> list[Row]:
    """`parse` gets each row's cells under their standard headings, with "" for those that are absent."""
    header, rows, first_line = _table(path)
    parsed = []
    for line, row in enumerate(rows, start=first_line):
        if any(row):
            try:
                parsed.append(parse(_cells(header, row)))
            except StainsegError as error:
                raise StainsegError(f"{path}, line {line}: {error}") from None
    if not parsed:
        raise StainsegError(f"{path}: no rows below the header; list one image a row")
    return parsed


def _table(path: Path) -> tuple[list[str], list[list[str]], int]:
    text = _text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            rows = [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise StainsegError(f"{path}, line {reader.line_num}: {error}; close the quotation mark") from error
        for line, row in enumerate(rows, start=1):
            header = [re.sub(r"\(.*\)|\[.*\]|[ _-]", "", cell.lower()) for cell in row]  # "Pixel size (µm)"
            if any(name in header for name in _COLUMNS["image"]):
                return header, rows[line:], line + 1
    raise StainsegError(f"{path}: no column is headed 'image'; add a header row such as image,mpp")


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise StainsegError(f"{path}: past the limit of {MAX_MANIFEST_BYTES // 10**6} MB for a manifest; split it")
    decoded = charset_normalizer.from_path(path, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if path.suffix.lower() in _WORKBOOKS or decoded is None:
        raise StainsegError(f"{path}: not a text file; save it as 'CSV UTF-8'")
    return str(decoded)


def _cells(header: list[str], row: list[str]) -> dict[str, str]:
    if any(row[len(header) :]):
        raise StainsegError("more cells than headings; quote values that hold the separator")
    given = dict(zip(header, row, strict=False))
    cells = {
        key: next((given.get(name, "") for name in names if name in header), "") for key, names in _COLUMNS.items()
    }
    cells |= {key: "" for key in ("mpp", "region") if cells[key].lower() in _MISSING}
    if not cells["image"]:
        raise StainsegError("the image cell is empty; fill it in or delete the row")
    return cells
