"""`Annotations`: shapes in a slide's level-0 pixels, each with a role, a class and a name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box

UNANNOTATED = -1

_REGION_WORDS = {"roi", "region", "annotated"}
_IGNORE_WORDS = {"ignore", "ignored", "exclude", "excluded", "exclusion", "hole", "holes", "ambiguous"}
_MAX_FRAGMENTS = 3
_POINT_MARGIN_PX = 32
_MAX_POINT_FIELD_PX = 2048
_POINT_CELL_PX = 512


class Role(IntEnum):
    """What a shape stands for. Most files leave it `UNSTATED`, and the use to which they are put decides."""

    UNSTATED = 0
    NUCLEUS = 1
    REGION = 2
    IGNORE = 3


class Shape(NamedTuple):
    """One object of a file. `role` is what the format says of it; a class or name such as `Ignore*` overrides that."""

    geometry: shapely.Geometry
    class_name: str = ""
    name: str = ""
    role: Role = Role.UNSTATED


def _role_of(shape: Shape) -> Role:
    words = {text.strip().rstrip("*").casefold() for text in (shape.class_name, shape.name)}
    if words & _IGNORE_WORDS:
        return Role.IGNORE
    return Role.REGION if words & _REGION_WORDS else shape.role


def valid_areas(geometries: np.ndarray) -> np.ndarray:
    """Mend outlines that cross themselves or each other."""
    return shapely.make_valid(geometries, method="structure", keep_collapsed=False)


@dataclass(frozen=True)
class Annotations:
    """The shapes of one file, as parallel arrays.

    Attributes:
        path: the file, for messages.
        geometries: N shapely areas, lines or points. The pixel in row y and column x covers x..x+1 and y..y+1.
        roles: N values of `Role`.
        classes: N class names, each "" where the shape has none.
        names: N names of single shapes, such as a TMA core's `A-1`, each "" where the shape has none.
    """

    path: Path
    geometries: np.ndarray
    roles: np.ndarray
    classes: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, path: Path, shapes: Iterable[Shape]) -> "Annotations":
        kept = [shape for shape in shapes if not shape.geometry.is_empty]
        return cls(
            path,
            np.array([shape.geometry for shape in kept], object),
            np.array([_role_of(shape) for shape in kept], np.int8),
            np.array([shape.class_name.strip() for shape in kept], object),
            np.array([shape.name.strip() for shape in kept], object),
        )

    def __len__(self) -> int:
        return len(self.geometries)

    def __getitem__(self, chosen: np.ndarray) -> "Annotations":
        columns = (self.geometries, self.roles, self.classes, self.names)
        return Annotations(self.path, *(column[chosen] for column in columns))

    def transformed(self, mapping: Callable[[np.ndarray], np.ndarray]) -> "Annotations":
        """`mapping` takes and returns N×2 (x, y) points."""
        return replace(self, geometries=shapely.transform(self.geometries, mapping))

    def areas(self, role: Role) -> "Annotations":
        return self[(self.roles == role) & (shapely.area(self.geometries) > 0)]

    @property
    def points(self) -> "Annotations":
        return self[(shapely.get_dimensions(self.geometries) == 0) & (self.roles != Role.IGNORE)]

    def separated(self) -> "Annotations":
        """Valid shapes, one for each nucleus or point, where a program has merged many into one object."""
        geometries = self.geometries
        is_compact = shapely.area(shapely.convex_hull(geometries)) < 2 * shapely.area(geometries)
        pieces = shapely.get_num_geometries(geometries)
        is_merged = (pieces > 1) & ~(is_compact & (pieces <= _MAX_FRAGMENTS)) & (self.roles <= Role.NUCLEUS)
        split = self[np.repeat(np.arange(len(self)), np.where(is_merged, pieces, 1))]
        split.geometries[np.repeat(is_merged, np.where(is_merged, pieces, 1))] = shapely.get_parts(
            geometries[is_merged]
        )
        return replace(split, geometries=valid_areas(split.geometries))

    def as_labels(self) -> "Annotations":
        """Settle each unstated shape as a nucleus or as a region in which every nucleus is marked."""
        shapes = self.separated()
        area, is_open = shapely.area(shapes.geometries), shapes.roles == Role.UNSTATED
        is_region = is_open & (_count_inside(shapes.geometries, shapes.points.geometries) > 3) & (area > 0)
        if (outlines := (area > 0) & (shapes.roles <= Role.NUCLEUS) & ~is_region).any():
            size = area / np.median(area[outlines])
            holds_several = _count_inside(shapes.geometries, shapely.centroid(shapes.geometries[outlines])) > 3
            is_region |= (size > 60) | ((size > 8) & holds_several)
        return replace(shapes, roles=np.where(is_open, np.where(is_region, Role.REGION, Role.NUCLEUS), shapes.roles))

    def fields(self, bounds: Box) -> list[Box]:
        """The boxes to learn from: each region, or else the image, or just the part of it that is marked."""
        if len(regions := self.areas(Role.REGION)):
            boxes = [box_around(part).clip(bounds) for part in shapely.get_parts(shapely.union_all(regions.geometries))]
            if not any(box.area for box in boxes):
                raise StainsegError(f"{self.path}: every region lies outside its image; export them in its own pixels")
            return [box for box in boxes if box.area]
        if len(nuclei := self.areas(Role.NUCLEUS)):
            marked = box_around(nuclei.geometries).clip(bounds)
        elif len(points := self.points):
            marked = box_around(points.geometries).grow(_POINT_MARGIN_PX, _POINT_MARGIN_PX).clip(bounds)
            if marked.area > _MAX_POINT_FIELD_PX**2:  # clicks scattered over a slide
                corners = np.unique(shapely.get_coordinates(points.geometries) // _POINT_CELL_PX, axis=0)
                cells = np.hstack([corners, corners + 1]).astype(int) * _POINT_CELL_PX
                return [box for cell in cells.tolist() if (box := Box(*cell).clip(bounds)).area]
        else:
            marked = bounds
        return [marked if 0 < marked.area < 0.7 * bounds.area else bounds]

    def rasterize(self, box: Box) -> np.ndarray:
        """Paint the pixels whose centres lie in a shape. Where outlines overlap, the later one wins.

        Returns:
            An int32 map of `box`: 1 + the index in `areas(Role.NUCLEUS)`, 0 for background, and `UNANNOTATED` outside
            the regions, in ignored areas, and on nuclei whose centres are ignored.
        """
        regions, ignored, nuclei = (self.areas(role).geometries for role in (Role.REGION, Role.IGNORE, Role.NUCLEUS))
        labels = np.full(box.shape, UNANNOTATED if len(regions) else 0, np.int32)
        for areas, value in ((regions, 0), (ignored, UNANNOTATED)):
            for area in areas:
                _fill(labels, box, area, value)
        near = np.flatnonzero(shapely.intersects(nuclei, shapely.box(*box)))
        is_ignored = shapely.contains(shapely.union_all(ignored), shapely.centroid(nuclei[near]))
        for nucleus, value in zip(nuclei[near], np.where(is_ignored, UNANNOTATED, near + 1), strict=True):
            _fill(labels, box, nucleus, value)
        return labels


def box_around(geometry: shapely.Geometry | np.ndarray) -> Box:
    left, top, right, bottom = shapely.total_bounds(geometry)
    return Box(int(np.floor(left)), int(np.floor(top)), int(np.ceil(right)), int(np.ceil(bottom)))


def _count_inside(areas: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.bincount(shapely.STRtree(points).query(areas, "contains")[0], minlength=len(areas))


def _fill(labels: np.ndarray, box: Box, geometry: shapely.Geometry, value: int) -> None:
    if (part := box_around(geometry).clip(box)).area:
        y, x = np.ogrid[part.top : part.bottom, part.left : part.right]
        labels[part.within(box)][shapely.contains_xy(geometry, x + 0.5, y + 0.5)] = value
