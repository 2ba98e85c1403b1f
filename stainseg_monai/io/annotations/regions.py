"""The part of a slide to analyse, from outlines or from a mask."""

import threading
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.labels import ANNOTATION_SUFFIXES, read_mask_array
from stainseg_monai.io.annotations.shapes import read_shapes
from stainseg_monai.io.slides.slide import Slide

_LEFT_OUT = {"exclude", "excluded", "exclusion", "hole", "holes", "ignore", "ignore*"}


class Region(ABC):
    """Coordinates are level-0 pixels."""

    name: str

    @abstractmethod
    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def touches(self, box: Box) -> bool: ...


def read_region(path: Path, slide: Slide) -> Region:
    if not path.is_file():
        raise StainsegError(f"{path}: no such file; name an annotation or a mask as the region")
    region = _Outlined(path, slide) if path.suffix.lower() in ANNOTATION_SUFFIXES else _Masked(path, slide)
    region.name = path.name
    return region


class _Outlined(Region):
    def __init__(self, path: Path, slide: Slide) -> None:
        shapes = read_shapes(path)
        geometries = np.array([shape.geometry for shape in shapes], object)
        areas = shapely.make_valid(geometries, method="structure", keep_collapsed=False)
        is_left_out = np.array([shape.name.strip().lower() in _LEFT_OUT for shape in shapes], bool)
        has_area = shapely.area(areas) > 0
        if not has_area.any():
            raise StainsegError(f"{path}: holds no outline with an area; draw a polygon or a rectangle")
        if path.suffix.lower() != ".xml":  # QuPath counts from the corner of the scanned area
            areas = shapely.transform(areas, lambda points: points + slide.scanned[:2])
        wanted = areas[has_area & ~is_left_out]
        whole = shapely.union_all(wanted) if len(wanted) else shapely.box(*slide.bounds)
        self._area = whole.difference(shapely.union_all(areas[has_area & is_left_out])) if is_left_out.any() else whole
        if not self._area.intersection(shapely.box(*slide.bounds)).area:
            raise StainsegError(f"{path}: lies outside {slide.name}; export the region in that image's level-0 pixels")
        # GEOS builds a prepared shape's index on first use, which is not safe from several threads.
        self._lock = threading.Lock()
        shapely.prepare(self._area)

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        with self._lock:
            # The nudge gives a point on a shared border to just one of two regions.
            return shapely.contains_xy(self._area, x + 1e-6, y + 2e-6)

    def touches(self, box: Box) -> bool:
        with self._lock:
            return self._area.intersects(shapely.box(*box))


class _Masked(Region):
    """A picture of the whole slide at any scale, in which all that is neither black nor transparent counts."""

    def __init__(self, path: Path, slide: Slide) -> None:
        values = np.atleast_3d(read_mask_array(path, colours=True))
        if values.ndim != 3 or values.shape[2] > 4:
            raise StainsegError(f"{path}: not a 2D mask; give one picture, black outside the region")
        colour, alpha = (values[..., :-1], values[..., -1] > 0) if values.shape[2] in (2, 4) else (values, True)
        # JPEG leaves specks in the black.
        is_lit = (colour > (colour.max() / 2 if path.suffix.lower() in (".jpg", ".jpeg") else 0)).any(axis=2)
        self._inside: np.ndarray = np.asarray(is_lit & alpha if is_lit.any() or np.all(alpha) else alpha)
        self._scale = np.divide(self._inside.shape, slide.bounds.shape)
        if np.ptp(self._scale) > 0.01 * self._scale.max() + 2 / min(slide.bounds.shape):
            raise StainsegError(
                f"{path}: at {values.shape[1]}×{values.shape[0]}, it has not the proportions of {slide.name}, "
                f"{slide.bounds.width}×{slide.bounds.height}; give a mask of the whole image, at any scale"
            )
        if not self._inside.any():
            raise StainsegError(f"{path}: the mask is all black; paint the region white")

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        rows, columns = (
            (position * scale).astype(np.intp).clip(0, length - 1)
            for position, scale, length in zip((y, x), self._scale, self._inside.shape, strict=True)
        )
        return self._inside[rows, columns]

    def touches(self, box: Box) -> bool:
        left, top, right, bottom = (np.array(box) * np.tile(self._scale[::-1], 2)).astype(int)
        return bool(self._inside[top : bottom + 1, left : right + 1].any())
