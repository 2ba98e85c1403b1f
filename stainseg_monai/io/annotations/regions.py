"""The parts of a slide to analyse, from outlines or from a mask."""

import logging
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.annotations import Role, valid_areas
from stainseg_monai.io.annotations.masks import packed_colours, read_mask
from stainseg_monai.io.annotations.reading import holds_shapes, read_annotations
from stainseg_monai.io.slides.slide import Slide

logger = logging.getLogger(__name__)

_NUDGE_X, _NUDGE_Y = 1e-6, 2e-6  # so that a point on a shared border falls in just one of two regions
_MAX_TRACED_SIDE, _MAX_EXACT_RUNS = 2048, 64
_MAX_MASK_PARTS = 16  # more values than this are the soft edge of one region


class RegionPart(NamedTuple):
    """One drawn region. `name` is unique in its file, and `area_px` is the area on the slide, in level-0 pixels."""

    name: str
    class_name: str
    area_px: float


class Region(ABC):
    """All that one file selects, and its `parts`, which may overlap. Coordinates are level-0 pixels.

    Its methods take 1D arrays of coordinates, or for `contains` any that broadcast, and are safe from any thread.
    """

    name: str
    parts: tuple[RegionPart, ...]

    @abstractmethod
    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether each point lies in any part."""

    @abstractmethod
    def touches(self, box: Box) -> bool:
        """Whether any part reaches into the box."""

    @abstractmethod
    def membership(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of a point and the index of a part, for each part that holds each point."""

    @abstractmethod
    def outlines(self) -> list[shapely.Geometry]:
        """A polygon or multipolygon for each part, for drawing. Those of a mask are simplified."""

    def first_part(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each point, the index of the smallest part that holds it, or -1."""
        points, parts = self.membership(x, y)
        order = np.lexsort((parts, np.array([part.area_px for part in self.parts])[parts]))
        held, firsts = np.unique(points[order], return_index=True)
        chosen = np.full(len(x), -1)
        chosen[held] = parts[order[firsts]]
        return chosen


def read_region(path: Path, slide: Slide) -> Region:
    if not path.is_file():
        raise StainsegError(f"{path}: no such file; name an annotation or a mask as the region")
    region = _Outlined(path, slide) if holds_shapes(path) else _Masked(path, slide)
    region.name = path.name
    return region


def _unique(names: Iterable[str]) -> list[str]:
    """Names that repeat are numbered: `Tumor 1`, `Tumor 2`."""
    names = list(names)
    totals, numbers, unique = Counter(names), Counter[str](), []
    for name in names:
        numbered = name
        while totals[name] > 1 and numbered in totals:
            numbers[name] += 1
            numbered = f"{name} {numbers[name]}"
        unique.append(numbered)
    return unique


class _Outlined(Region):
    def __init__(self, path: Path, slide: Slide) -> None:
        shapes, whole = read_annotations(path, slide), shapely.box(*slide.bounds)
        areas = valid_areas(shapes.geometries)
        if not (has_area := shapely.area(areas) > 0).any():
            raise StainsegError(f"{path}: holds no outline with an area; draw a polygon or a rectangle")
        is_ignored = has_area & (shapes.roles == Role.IGNORE)
        is_drawn = has_area & ~is_ignored
        if (is_drawn & (shapes.roles != Role.NUCLEUS)).any():  # detections that were exported with their regions
            is_drawn &= shapes.roles != Role.NUCLEUS
        drawn = shapes[is_drawn]
        names = _unique(name or kind or "Region" for name, kind in zip(drawn.names, drawn.classes, strict=True))
        classes, left_out = list(drawn.classes), shapely.union_all(areas[is_ignored])
        if len(drawn):
            areas = areas[is_drawn]
        else:
            areas, names, classes = np.array([whole]), [path.stem], [""]
        areas = shapely.difference(areas, left_out) if is_ignored.any() else areas
        sizes = shapely.area(shapely.intersection(areas, whole))
        if not sizes.any():
            raise StainsegError(f"{path}: lies outside {slide.name}; export the region in that image's level-0 pixels")
        if lost := [name for name, size in zip(names, sizes, strict=True) if not size]:
            logger.warning("%s: left out, as outside %s or ignored: %s", path, slide.name, ", ".join(lost))
        self.parts = tuple(RegionPart(*part) for part in zip(names, classes, sizes.tolist(), strict=True) if part[2])
        self._areas = areas[sizes > 0]
        self._union, self._bounds = shapely.union_all(self._areas), shapely.bounds(self._areas)
        self._prepare()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._prepare()

    def _prepare(self) -> None:
        # GEOS builds a prepared shape's index on first use, which is not safe from several threads.
        self._lock = threading.Lock()
        shapely.prepare([self._union, *self._areas])

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        with self._lock:
            return shapely.contains_xy(self._union, np.add(x, _NUDGE_X, dtype=float), np.add(y, _NUDGE_Y, dtype=float))

    def touches(self, box: Box) -> bool:
        with self._lock:
            return self._union.intersects(shapely.box(*box))

    def membership(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(x)
        x, y = np.add(x[order], _NUDGE_X, dtype=float), np.add(y[order], _NUDGE_Y, dtype=float)
        left, top, right, bottom = self._bounds.T
        starts, ends = np.searchsorted(x, left), np.searchsorted(x, right)
        is_near = (ends > starts) & (top <= y.max(initial=-np.inf)) & (bottom >= y.min(initial=np.inf))
        points, parts = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
        for part in np.flatnonzero(is_near):
            strip = y[starts[part] : ends[part]]
            boxed = starts[part] + np.flatnonzero((strip >= top[part]) & (strip <= bottom[part]))
            with self._lock:
                inside = boxed[shapely.contains_xy(self._areas[part], x[boxed], y[boxed])]
            points.append(order[inside])
            parts.append(np.full(len(inside), part))
        return np.concatenate(points), np.concatenate(parts)

    def outlines(self) -> list[shapely.Geometry]:
        with self._lock:  # copies, which are not prepared and so are safe in any thread
            return list(shapely.from_wkb(shapely.to_wkb(self._areas)))


class _Masked(Region):
    """A picture of the whole slide, or of its scanned area, at any scale. Each of a few values or colours is a part."""

    def __init__(self, path: Path, slide: Slide) -> None:
        values = np.atleast_3d(read_mask(path, colours=True).values)
        self._covered = _area_of_same_proportions(path, values.shape[:2], slide)
        self._is_whole = self._covered == slide.bounds
        self._scale = np.divide(values.shape[:2], self._covered.shape)
        is_lossy, inside = path.suffix.lower() in (".jpg", ".jpeg"), _inside(path, values)
        is_grey = values.shape[2] < 3 or not np.ptp(values[..., :3], axis=2).any()
        shades = values[..., 0][inside] if is_grey else packed_colours(values[inside])
        found = np.unique(shades)
        self._part_map = inside.astype(np.uint8)
        if is_lossy or not 1 < len(found) <= _MAX_MASK_PARTS:
            names, classes = [path.stem], [""]
        else:
            self._part_map[inside] = np.searchsorted(found, shades) + 1
            names = classes = [f"{shade:g}" if is_grey else f"#{int(shade):06x}" for shade in found]
        sizes = np.bincount(self._part_map[inside])[1:] / self._scale.prod()
        self.parts = tuple(map(RegionPart, names, classes, sizes.tolist()))

    def _parts_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        left, top, right, bottom = self._covered
        rows, columns = (
            (position * scale).astype(np.intp).clip(0, length - 1)
            for position, scale, length in zip((y - top, x - left), self._scale, self._part_map.shape, strict=True)
        )
        parts = self._part_map[rows, columns]
        return parts if self._is_whole else parts * ((x >= left) & (x <= right) & (y >= top) & (y <= bottom))

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._parts_at(x, y) > 0

    def touches(self, box: Box) -> bool:
        if not (shared := box.clip(self._covered)).area:
            return False
        left, top, right, bottom = ((np.reshape(shared, (2, 2)) - self._covered[:2]) * self._scale[::-1]).ravel()
        return bool(self._part_map[int(top) : int(bottom) + 1, int(left) : int(right) + 1].any())

    def membership(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = self._parts_at(x, y)
        return np.flatnonzero(parts), parts[parts > 0].astype(np.intp) - 1

    def outlines(self) -> list[shapely.Geometry]:
        step = -(-max(self._part_map.shape) // _MAX_TRACED_SIDE)
        coarse, areas = np.pad(self._part_map[::step, ::step], [(0, 0), (1, 1)]), []
        for number in range(1, len(self.parts) + 1):
            rows, edges = np.nonzero(np.diff(coarse == number, axis=1))
            runs = shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)
            areas.append(shapely.union_all(runs).simplify(0.75 if len(runs) > _MAX_EXACT_RUNS else 0))
        return list(shapely.transform(areas, lambda points: points * step / self._scale[::-1] + self._covered[:2]))


def _area_of_same_proportions(path: Path, shape: tuple[int, ...], slide: Slide) -> Box:
    for area in (slide.bounds, slide.scanned):
        scale = np.divide(shape, area.shape)
        if np.ptp(scale) <= 0.01 * scale.max() + 2 / min(area.shape):
            return area
    raise StainsegError(
        f"{path}: at {shape[1]}×{shape[0]}, it has not the proportions of {slide.name}, "
        f"{slide.bounds.width}×{slide.bounds.height}; give a mask of the whole image, at any scale"
    )


def _inside(path: Path, values: np.ndarray) -> np.ndarray:
    """All that is neither black nor transparent or, in a picture that has neither, all that is not white."""
    colour, opaque = (values[..., :-1], values[..., -1] > 0) if values.shape[2] in (2, 4) else (values, np.True_)
    noise = 64 if path.suffix.lower() in (".jpg", ".jpeg") else 0
    is_lit = (colour > (colour.max() / 2 if noise else 0)).any(axis=2)
    inside = np.asarray(is_lit & opaque if is_lit.any() or opaque.all() else opaque)
    if not inside.any():
        raise StainsegError(f"{path}: the mask is all black; paint the region white")
    if not inside.all() or (colour == colour[0, 0]).all():
        return inside
    # QuPath exports its classes' colours on white.
    is_white = (colour >= 255 - noise).all(axis=2)
    if colour.shape[2] == 3 and is_white.any() and np.ptp(colour, axis=2).max() > noise:
        return np.asarray(~is_white)
    raise StainsegError(f"{path}: no part of the mask is black, so its outside is unclear; paint the outside black")
