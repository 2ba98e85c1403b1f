"""CSV manifests: a row for each image, with its label, pixel size, patient, split and any other columns."""

import difflib
import logging
from collections.abc import Mapping
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.sources import Source
from stainseg_monai.io.tables import WORKBOOK_SUFFIXES, plain_heading, read_table

logger = logging.getLogger(__name__)

# Each column's headings, as `plain_heading` gives them. Where a manifest has several, the first one counts.
_HEADINGS = {
    "image": "image slide path file filename imagepath slidepath filepath imagefile slidefile wsi wsipath wsifile",
    "label": "label labels mask annotation class diagnosis labelpath labelfile maskpath maskfile annotationfile",
    "types": "types typemap typesfile typespath",
    "points": "points pointsfile pointspath",
    "mpp": "mpp pixelsize micronsperpixel micronperpixel umperpixel umperpx umpx umpixel micronspixel micronspx "
    "micronsperpx pixelsizeum pixelspacing",
    "patient": "patient patientid case caseid subject subjectid group",
    "split": "split",
    "centre": "centre center site hospital lab",
    "bag": "bag",
    "region": "region roi regionfile roifile regionpath roipath",
    "scene": "scene",
}
_COLUMNS = {name: headings.split() for name, headings in _HEADINGS.items()}
_SETTINGS = ("image", "mpp", "region", "scene")
_HINTS = {"mpp": ("mpp", "micron", "pixel", "resolution", "spacing", "magnification"), "region": ("region",)}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MISSING = {"na", "n/a", "#n/a", "nan"}  # as R, Excel and pandas write an empty cell


def is_manifest(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)


def normalize_split(name: str) -> str:
    """`Testing` and `test set` both become `test`. A name that is none of the three is only put in lower case."""
    return _SPLITS.get(plain_heading(name).removesuffix("set"), name.strip().lower())


def split_named(manifest: Path, name: str) -> str:
    """For training, which knows no splits but train, validation and test."""
    if name not in _SPLITS:
        raise StainsegError(f"{manifest}: unknown split {name!r}; use train, validation or test")
    return _SPLITS[name]


def cell_of(source: Source, heading: str) -> str | None:
    """A source's cell under a heading, however that is spelt, or under one of a standard column's other names."""
    cells, wanted = {plain_heading(name): cell for name, cell in source.columns.items()}, plain_heading(heading)
    return next((cells[name] for name in (wanted, *_COLUMNS.get(wanted, ())) if name in cells), None)


def read_manifest(path: Path) -> list[Source]:
    """The manifest's rows, with paths resolved against its folder."""
    header, rows = read_table(path, _COLUMNS["image"])
    plain = list(map(plain_heading, header))
    places = {
        name: next((plain.index(heading) for heading in headings if heading in plain), None)
        for name, headings in _COLUMNS.items()
    }
    others = _other_columns(header, {places[name] for name in _SETTINGS})
    _warn_of_near_misses(path, [name for name, place in others.items() if place not in places.values()], places)
    sources = []
    for line, row in rows:
        cells = {name: "" if place is None else row[place] for name, place in places.items()}
        try:
            sources.append(_source(path, cells, {name: row[place] for name, place in others.items()}))
        except StainsegError as error:
            raise StainsegError(f"{path}, line {line}: {error}") from None
    if not sources:
        raise StainsegError(f"{path}: no rows below the header; list one image a row")
    return sources


def _other_columns(header: list[str], taken: set[int | None]) -> dict[str, int]:
    """Their places by heading. A heading that is repeated gets its column's number."""
    others: dict[str, int] = {}
    for place, heading in enumerate(header):
        if heading and place not in taken:
            others[f"{heading} ({place + 1})" if heading in others else heading] = place
    return others


def _warn_of_near_misses(path: Path, unknown: list[str], places: Mapping[str, int | None]) -> None:
    absent = [name for name in ("mpp", "region", "split", "patient", "label") if places[name] is None]
    for heading in unknown:
        plain = plain_heading(heading)
        for name in absent:
            is_close = difflib.get_close_matches(plain, _COLUMNS[name], cutoff=0.8)
            if is_close or any(hint in plain for hint in _HINTS.get(name, (name,))):
                logger.warning("%s: the column %r sets nothing; if it is the %s, head it %r", path, heading, name, name)


def _source(manifest: Path, cells: Mapping[str, str], columns: dict[str, str]) -> Source:
    if not cells["image"]:
        raise StainsegError("the image cell is empty; fill it in or delete the row")
    given = {name: cell for name, cell in cells.items() if cell and (name == "image" or cell.lower() not in _MISSING)}
    files = ("image", "label", "region", "types", "points")
    paths = {name: manifest.parent / given[name].replace("\\", "/") for name in files if name in given}
    return Source(
        image=paths["image"],
        label=paths.get("label"),
        region=paths.get("region"),
        types=paths.get("types"),
        points=paths.get("points"),
        mpp=PixelSize.stated(given["mpp"]).x if "mpp" in given else None,
        patient=given.get("patient"),
        split=normalize_split(given["split"]) if "split" in given else None,
        scene=_scene(given["scene"]) if "scene" in given else None,
        columns=columns,
        listed_in=manifest,
    )


def _scene(cell: str) -> int:
    number = cell.lower().removeprefix("scene").removesuffix(".0").strip()
    if not number.isdecimal() or int(number) < 1:
        raise StainsegError(f"the scene must be a number, counted from 1, not {cell!r}")
    return int(number) - 1
