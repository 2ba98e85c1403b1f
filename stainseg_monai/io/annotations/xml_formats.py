"""The XML of ASAP, of ImageScope and HALO, and of Hamamatsu's NDP.view."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from stainseg_monai.io.annotations.annotations import Role, Shape, valid_areas
from stainseg_monai.io.annotations.drawing import ellipse, line, outline, rectangle

# ImageScope numbers its kinds of shape, and HALO names them.
_LAYER_SHAPES = {
    **dict.fromkeys(("1", "Rectangle"), rectangle),
    **dict.fromkeys(("2", "Ellipse"), lambda points: ellipse(points) if len(points) == 2 else outline(points)),
    **dict.fromkeys(("3", "4", "Ruler"), line),
    **dict.fromkeys(("5", "Pin"), shapely.MultiPoint),
}


def _number(text: str | None) -> float:
    """These programs write numbers in the computer's locale."""
    return float(str(text).replace(",", "."))


def _points(elements: Iterable[Element]) -> np.ndarray:
    return np.array([[_number(point.attrib[axis]) for axis in "XY"] for point in elements]).reshape(-1, 2)


def asap_shapes(root: Element) -> Iterator[Shape]:
    for annotation in root.iter("Annotation"):
        points = _points(sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0))))
        group = annotation.get("PartOfGroup", "")
        geometry = _asap_geometry(annotation.get("Type", ""), points)
        yield Shape(geometry, "" if group == "None" else group, annotation.get("Name", ""))


def _asap_geometry(kind: str, points: np.ndarray) -> shapely.Geometry:
    """QuPath's MONAI Label extension adds kinds of its own, and lists the defining points of each."""
    if kind in ("Dot", "PointSet", "Points"):
        return shapely.MultiPoint(points)
    if kind in ("Measurement", "Line", "Polyline"):
        return line(points)
    if kind == "Ellipse" and len(points):
        return ellipse(points)
    return shapely.union_all(valid_areas(_rings(points))) if kind == "Geometry" else outline(points)


def _rings(points: np.ndarray) -> np.ndarray:
    """A brush stroke's rings come one after another, each ending on its first point."""
    rings, start = [], 0
    for index in range(len(points)):
        if index - start >= 2 and ((points[index] == points[start]).all() or index == len(points) - 1):
            rings.append(outline(points[start : index + 1]))
            start = index + 1
    return np.array(rings, object)


def layer_shapes(root: Element) -> Iterator[Shape]:
    """ImageScope's and HALO's layers. A negative region cuts a hole in the others of its layer."""
    for layer in root.iter("Annotation"):
        drawn, holes = [], []
        for region in layer.iter("Region"):
            points = _points(vertex for vertex in region.iter() if vertex.tag in ("Vertex", "V"))
            geometry, text = _LAYER_SHAPES.get(region.get("Type", ""), outline)(points), region.get("Text", "")
            if region.get("NegativeROA") == "1":
                holes.append(geometry)
            else:
                drawn.append(Shape(geometry, _layer_class(layer, text), text))
        cut = shapely.union_all(valid_areas(np.array(holes, object)))
        if not drawn:
            yield Shape(cut, role=Role.IGNORE)
        for shape in drawn:
            yield shape._replace(geometry=shapely.difference(valid_areas(shape.geometry), cut)) if holes else shape


def _layer_class(layer: Element, region_text: str) -> str:
    """The layer's name, or the attribute that some sets name it by, or failing both, the text on the region."""
    attribute = layer.find("Attributes/Attribute")
    names = [layer.get("Name", ""), "" if attribute is None else attribute.get("Name", ""), region_text]
    return next((name for name in names if not re.fullmatch(r"|Description|Layer \d+", name)), names[0])


def ndpa_shapes(root: Element) -> Iterator[Shape]:
    """In nanometres from the centre of the glass slide."""
    for view in root.iter("ndpviewstate"):
        if (unit := view.findtext("coordformat", "nanometers")) != "nanometers":
            raise ValueError(f"its coordinates are in {unit}, not nanometers")
        title = view.findtext("title") or ""
        for annotation in view.iter("annotation"):
            yield Shape(_ndpa_geometry(annotation), title, title)


def _ndpa_geometry(annotation: Element) -> shapely.Geometry:
    def place(element: Element) -> list[float]:
        return [_number(element.findtext(axis)) for axis in "xy"]

    if annotation.get("type") == "circle":
        return shapely.Point(place(annotation)).buffer(_number(annotation.findtext("radius")))
    if annotation.get("type") == "pin":
        return shapely.Point(place(annotation))
    return outline(np.array([place(point) for point in annotation.iter("point")]))
