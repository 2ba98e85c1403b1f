"""Outlines drawn in QuPath (GeoJSON), ASAP or ImageScope (XML), in level-0 pixels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box

MAX_ANNOTATION_BYTES = 500_000_000
_REGION_NAMES = {"roi", "region", "region*", "annotated"}


class Shape(NamedTuple):
    """`geometry` may be of any kind, points and lines too; `name` is its class, layer or group."""

    geometry: shapely.Geometry
    name: str


def read_shapes(path: Path) -> list[Shape]:
    if path.is_file() and path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise StainsegError(f"{path}: past the limit of {MAX_ANNOTATION_BYTES // 10**6} MB; export fewer objects")
    try:
        is_xml = path.suffix.lower() == ".xml"
        shapes = list(_xml_shapes(path) if is_xml else _geojson_shapes(json.loads(path.read_bytes())))
        if not np.isfinite(shapely.get_coordinates([shape.geometry for shape in shapes])).all():
            raise ValueError("a coordinate is not a finite number")
        return shapes
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        SyntaxError,
        shapely.errors.ShapelyError,
    ) as error:
        raise StainsegError(
            f"{path}: cannot be read as annotations ({error}); export QuPath GeoJSON, or ASAP or ImageScope XML"
        ) from error


def _xml_shapes(path: Path) -> Iterator[Shape]:
    root = ElementTree.parse(path).getroot()
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"its root is <{root.tag}>")
    return _asap_shapes(root) if root.tag == "ASAP_Annotations" else _imagescope_shapes(root)


def _geojson_shapes(node: Any) -> Iterator[Shape]:
    if isinstance(node, list) or node["type"] == "FeatureCollection":
        for child in node if isinstance(node, list) else node["features"]:
            yield from _geojson_shapes(child)
    elif geometry := node.get("nucleusGeometry") or node.get("geometry", node):  # a cell's own outline is its membrane
        properties = node.get("properties") or {}
        kind = properties.get("classification") or {}
        name = (kind.get("name") if isinstance(kind, dict) else kind) or properties.get("name") or ""
        yield Shape(shapely.geometry.shape(geometry), str(name))


def _points(elements: list[ElementTree.Element]) -> np.ndarray:
    # Both programs write numbers in the computer's locale.
    return np.array([[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in elements]).reshape(
        -1, 2
    )


def _outline(points: np.ndarray) -> shapely.Geometry:
    return shapely.Polygon(points) if len(points) > 2 else shapely.MultiPoint(points)


def _asap_shapes(root: ElementTree.Element) -> Iterator[Shape]:
    for annotation in root.iter("Annotation"):
        points = _points(sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0))))
        is_area = annotation.get("Type") not in ("Dot", "PointSet", "Measurement")
        yield Shape(_outline(points) if is_area else shapely.MultiPoint(points), annotation.get("PartOfGroup", ""))


def _imagescope_shapes(root: ElementTree.Element) -> Iterator[Shape]:
    for layer in root.iter("Annotation"):
        regions = [(region, _imagescope_geometry(region)) for region in layer.iter("Region")]
        holes = [shapely.make_valid(geometry) for region, geometry in regions if region.get("NegativeROA") == "1"]
        for region, geometry in regions:
            if region.get("NegativeROA") != "1":
                kept = shapely.make_valid(geometry).difference(shapely.union_all(holes)) if holes else geometry
                yield Shape(kept, region.get("Text") or layer.get("Name", ""))


def _imagescope_geometry(region: ElementTree.Element) -> shapely.Geometry:
    points = _points(list(region.iter("Vertex")))
    if region.get("Type") == "2" and len(points) == 2:  # an ellipse, by two corners of its bounding box
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)[:, None]
        points = points.mean(axis=0) + np.hstack([np.cos(angles), np.sin(angles)]) * (points[1] - points[0]) / 2
    return _outline(points)


@dataclass(frozen=True)
class NucleiAnnotation:
    """Outlined nuclei, and the regions, if any were drawn, within which every nucleus is outlined."""

    path: Path
    nuclei: np.ndarray
    regions: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "NucleiAnnotation":
        shapes = read_shapes(path)
        geometries = shapely.make_valid(
            np.array([shape.geometry for shape in shapes], object), method="structure", keep_collapsed=False
        )
        named = np.array([shape.name.strip().lower() in _REGION_NAMES for shape in shapes], bool)
        has_area = shapely.area(geometries) > 0
        if shapes and not has_area.any():
            raise StainsegError(f"{path}: holds only points or lines; draw each nucleus's outline")
        geometries, is_region = geometries[has_area], named[has_area]
        if not is_region.all():
            # An unnamed region is far larger than a nucleus, or larger and holding several.
            size = shapely.area(geometries) / np.median(shapely.area(geometries[~is_region]))
            holders = shapely.STRtree(shapely.centroid(geometries)).query(geometries, "contains")[0]
            is_region |= (size > 60) | ((size > 8) & (np.bincount(holders, minlength=len(size)) > 3))
        return cls(path, geometries[~is_region], geometries[is_region])

    def fields(self, bounds: Box) -> list[Box]:
        """The boxes to learn from: each region, or else the image, or just the part of it that has outlines."""
        if len(self.regions):
            boxes = [_box_around(part).clip(bounds) for part in shapely.get_parts(shapely.union_all(self.regions))]
            if not any(box.area for box in boxes):
                raise StainsegError(f"{self.path}: every region lies outside its image; export them in its own pixels")
            return [box for box in boxes if box.area]
        outlined = _box_around(self.nuclei).clip(bounds) if len(self.nuclei) else bounds
        return [outlined if 0 < outlined.area < 0.7 * bounds.area else bounds]

    def rasterize(self, box: Box, unannotated: int) -> np.ndarray:
        """Ids of the pixels whose centres are in a nucleus. Where outlines overlap, the later one wins."""
        labels = np.full(box.shape, unannotated if len(self.regions) else 0, np.int32)
        for region in self.regions:
            _fill(labels, box, region, 0)
        for number, nucleus in enumerate(self.nuclei[shapely.intersects(self.nuclei, shapely.box(*box))], start=1):
            _fill(labels, box, nucleus, number)
        return labels


def _box_around(geometry: shapely.Geometry | np.ndarray) -> Box:
    left, top, right, bottom = shapely.total_bounds(geometry)
    return Box(int(np.floor(left)), int(np.floor(top)), int(np.ceil(right)), int(np.ceil(bottom)))


def _fill(labels: np.ndarray, box: Box, geometry: shapely.Geometry, value: int) -> None:
    if (part := _box_around(geometry).clip(box)).area:
        y, x = np.ogrid[part.top : part.bottom, part.left : part.right]
        labels[part.within(box)][shapely.contains_xy(geometry, x + 0.5, y + 0.5)] = value
