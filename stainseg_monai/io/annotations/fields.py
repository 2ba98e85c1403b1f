"""The labels of one field: its nuclei and their classes, from outlines, masks, type maps and points."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.annotations import UNANNOTATED, Annotations, Role
from stainseg_monai.io.annotations.instances import centres_of, instance_ids, majority, pieces_of, renumbered
from stainseg_monai.io.annotations.masks import read_mask, whole_numbers
from stainseg_monai.io.annotations.reading import holds_shapes, read_annotations
from stainseg_monai.io.slides.slide import Slide

_NO_CLASS = re.compile(r"nucleus|nuclei|cells?|unclassified|unlabell?ed|unknown|none|n/?a|nan|0|layer \d+", re.I)
_DISC = np.array([(x, y) for x in range(-2, 3) for y in range(-2, 3) if x * x + y * y <= 4])


@dataclass(frozen=True)
class FieldLabels:
    """What is known of the N nuclei in a field of H×W pixels.

    Attributes:
        instances: H×W int32 ids from 1 to N, 0 for background and -1 where unannotated; None without outlines.
        centres: N×2 (x, y), in pixels from the field's corner.
        classes: N class names, each "" where the nucleus has none.
        annotated: H×W bool, false outside the drawn regions and in ignored areas.
        patches: where a type map is all that is given, H×W ids of its N patches. Each may be a dot on a nucleus or
            several nuclei that touch, and other nuclei may be unmarked.
    """

    instances: np.ndarray | None
    centres: np.ndarray
    classes: np.ndarray
    annotated: np.ndarray
    patches: np.ndarray | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.classes) - {""}))

    def renamed(self, classes: Mapping[str, str]) -> "FieldLabels":
        """With new names for some classes. Of the others, those such as `Nuclei` that name no class become ""."""
        new_names = {old.casefold(): new for old, new in classes.items()}
        found, which = np.unique(self.classes, return_inverse=True)
        named = [new_names.get(name.casefold(), "" if _NO_CLASS.fullmatch(name) else name) for name in found]
        return replace(self, classes=np.array(named, object)[which])

    def type_map(self, names: Sequence[str]) -> np.ndarray:
        """H×W int32: 1 + the index in `names` of each pixel's class, or 0. A point marks a disc of radius 2."""
        numbers = {name: number for number, name in enumerate(names, start=1)}
        lookup = np.array([0, *(numbers.get(name, 0) for name in self.classes)], np.int32)
        if (ids := self.patches if self.instances is None else self.instances) is not None:
            return lookup[ids.clip(0)]
        types = np.zeros(self.annotated.shape, np.int32)
        types[_discs(self.centres, types.shape)] = lookup[1:, None]
        return types


def field_boxes(slide: Slide, path: str | Path | None) -> list[Box]:
    """The boxes of the slide that a file of labels covers: each drawn region, or else the part that is marked."""
    if path and holds_shapes(Path(path)):
        return read_annotations(path, slide).as_labels().fields(slide.bounds)
    return [slide.bounds]


def read_field_labels(
    slide: Slide,
    box: Box | None = None,
    *,
    label: str | Path | None = None,
    types: str | Path | None = None,
    points: str | Path | None = None,
    classes: Mapping[str, str] | None = None,
    rgb: np.ndarray | None = None,
) -> FieldLabels:
    """Read a field's nuclei and their classes from up to three files.

    Args:
        slide: the image that was labelled.
        box: the field, in the slide's level-0 pixels; by default all of it.
        label: an instance mask, a binary mask, outlines or points. Outlines and points may have classes.
        types: a map with a class number for each pixel, and 0 for none. A nucleus takes the commonest under it.
        points: points with classes. Each gives its class to the nucleus that it lies on.
        classes: new names for class numbers or names, as `read_class_names` returns them.
        rgb: the field's pixels, which tell the polarity of a binary mask.
    """
    box, field = box or slide.bounds, None
    for path in (Path(file) for file in (label, points) if file):
        if holds_shapes(path):
            read = field_of_shapes(read_annotations(path, slide).as_labels(), box, slide.bounds)
        else:
            read = _field_of_mask(path, slide, box, rgb)
        field = read if field is None else _classed_by_points(field, read)
    if types:
        stored = read_mask(Path(types))
        type_map = _cut(Path(types), stored.values if stored.types is None else stored.types, slide, box)
        field = _field_of_types(type_map) if field is None else _classed_by_map(field, type_map)
    if field is None:
        raise StainsegError(f"{slide.name}: has no label; give outlines, a mask, a type map or points")
    return field.renamed(classes or {})


def class_names_in(
    slide: Slide,
    *,
    label: str | Path | None = None,
    types: str | Path | None = None,
    points: str | Path | None = None,
    classes: Mapping[str, str] | None = None,
) -> tuple[str, ...]:
    """The classes in all of a slide's fields. No pixel of the slide is read."""
    fields = (
        read_field_labels(slide, box, label=label, types=types, points=points, classes=classes)
        for box in field_boxes(slide, label or points)
    )
    return tuple(sorted({name for field in fields for name in field.class_names}))


def field_of_shapes(shapes: Annotations, box: Box, bounds: Box) -> FieldLabels:
    """From shapes whose roles are settled. `bounds` are those of their image."""
    outlines, points = shapes.areas(Role.NUCLEUS), shapes.points
    marks = outlines if len(outlines) else points
    if not len(shapes.areas(Role.REGION)):
        if len(marks) and not shapely.intersects(marks.geometries, shapely.box(*bounds)).any():
            raise StainsegError(f"{shapes.path}: every nucleus lies outside its image; export them in its own pixels")
        if not len(marks) and len(shapes) > len(shapes.areas(Role.IGNORE)):
            raise StainsegError(f"{shapes.path}: holds only lines; draw each nucleus's outline")
    ids, kept = renumbered(shapes.rasterize(box))
    places = shapely.get_coordinates(shapely.centroid(points.geometries)) - box[:2]
    x, y = np.floor(places).astype(int).T
    is_used = (x >= 0) & (x < box.width) & (y >= 0) & (y < box.height)
    is_used[is_used] = ids[y[is_used], x[is_used]] >= 0
    clicked = FieldLabels(None, places[is_used], points.classes[is_used], ids >= 0)
    if len(points) and not len(outlines):
        return clicked
    return _classed_by_points(FieldLabels(ids, centres_of(ids), outlines.classes[kept - 1], ids >= 0), clicked)


def _field_of_mask(path: Path, slide: Slide, box: Box, rgb: np.ndarray | None) -> FieldLabels:
    stored = read_mask(path)
    ids = instance_ids(path, _cut(path, stored.values, slide, box), rgb)
    field = FieldLabels(ids, centres_of(ids), np.full(max(ids.max(), 0), "", object), ids >= 0)
    return field if stored.types is None else _classed_by_map(field, _cut(path, stored.types, slide, box))


def _field_of_types(type_map: np.ndarray) -> FieldLabels:
    pieces = pieces_of(type_map)
    return FieldLabels(None, centres_of(pieces.ids), _as_names(pieces.values), type_map >= 0, pieces.ids)


def _cut(path: Path, stored: np.ndarray, slide: Slide, box: Box) -> np.ndarray:
    """The field's part of a mask of the whole image, or of its scanned area, as QuPath exports it."""
    values = whole_numbers(path, stored)
    covered = next((area for area in (slide.bounds, slide.scanned) if area.shape == values.shape), None)
    if covered is None:
        raise StainsegError(
            f"{path}: the label is {values.shape[1]}×{values.shape[0]} but its image is "
            f"{slide.bounds.width}×{slide.bounds.height}; export it at the image's size"
        )
    cut = np.full(box.shape, UNANNOTATED, np.int64)
    if (shared := box.clip(covered)).area:
        cut[shared.within(box)] = values[shared.within(covered)]
    return cut


def _as_names(numbers: np.ndarray) -> np.ndarray:
    return np.where(numbers > 0, numbers.astype(str), "").astype(object)


def _discs(centres: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a disc around each centre, with the centre's own pixel first."""
    pixels = centres.astype(int)[:, None] + _DISC[np.argsort(np.abs(_DISC).sum(axis=1), kind="stable")]
    return pixels[..., 1].clip(0, shape[0] - 1), pixels[..., 0].clip(0, shape[1] - 1)


def _classed_by_map(field: FieldLabels, type_map: np.ndarray) -> FieldLabels:
    """A class that a nucleus has already is kept."""
    if field.instances is None:
        numbers = type_map[tuple(field.centres.astype(int).T[::-1])]
    else:
        numbers = majority(field.instances, type_map)[0]
    has_none = np.array([not name or bool(_NO_CLASS.fullmatch(name)) for name in field.classes], bool)
    return replace(field, classes=np.where(has_none, _as_names(numbers), field.classes))


def _classed_by_points(field: FieldLabels, points: FieldLabels) -> FieldLabels:
    """A point gives its class to the nucleus under it or, if it just misses, within two pixels of it."""
    if field.instances is None or not len(field.centres):  # a file of regions, say, beside one of points
        inside = field.annotated[tuple(points.centres.astype(int).T[::-1])]
        if inside.any():
            return FieldLabels(None, points.centres[inside], points.classes[inside], field.annotated & points.annotated)
        return field
    under = field.instances[_discs(points.centres, field.instances.shape)]
    hit = np.take_along_axis(under, (under > 0).argmax(axis=1)[:, None], axis=1)[:, 0]
    classes, is_used = field.classes.copy(), (hit > 0) & (points.classes != "")
    classes[hit[is_used] - 1] = points.classes[is_used]
    return replace(field, classes=classes)
