"""Tables of points: a row for each nucleus, with x, y and perhaps a class."""

import re
from pathlib import Path

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.annotations import Role, Shape
from stainseg_monai.io.tables import plain_heading, read_table

POINT_TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
CLASS_HEADINGS = ("type", "class", "classification", "celltype", "classname", "category", "label")
_AXIS_HEADINGS = ("{}", "{}px", "centroid{}", "centroid{}px", "{}centroid", "c{}")


def read_point_table(path: Path) -> tuple[list[Shape], bool]:
    """The points, and whether QuPath wrote them, as it counts from the corner of the scanned area."""
    across, down = ([pattern.format(axis) for pattern in _AXIS_HEADINGS] for axis in "xy")
    spelt, rows = read_table(path, across)
    header = [plain_heading(heading) for heading in spelt]
    x, y, kind = (column_headed(header, names) for names in (across, down, CLASS_HEADINGS))
    if x is None or y is None:
        raise StainsegError(f"{path}: no column is headed 'y'; add a header row such as x,y,type")
    if re.search(r"[µμumn]m\b|micro", spelt[x].lower()):
        raise StainsegError(f"{path}: the column {spelt[x]!r} is not in pixels; give x and y in level-0 pixels")
    places = np.array([[_coordinate(path, line, row[axis]) for axis in (x, y)] for line, row in rows]).reshape(-1, 2)
    if (places % 1 == 0).all():  # whole numbers name pixels
        places += 0.5
    classes = ["" if kind is None else class_text(row[kind]) for _, row in rows]
    shapes = [
        Shape(point, name, role=Role.NUCLEUS) for point, name in zip(shapely.points(places), classes, strict=True)
    ]
    return shapes, "objectid" in header or (header[:2] == ["x", "y"] and "color" in header)


def column_headed(header: list[str], names: tuple[str, ...] | list[str]) -> int | None:
    return next((header.index(name) for name in names if name in header), None)


def class_text(cell: str) -> str:
    """A class number is the same whether it is written as `2`, `2.0` or `2,00`."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell.strip())


def _coordinate(path: Path, line: int, cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise StainsegError(f"{path}, line {line}: {cell!r} is not a number; give x and y in pixels") from None
