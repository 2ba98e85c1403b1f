"""QuPath's GeoJSON and COCO's JSON."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely

from stainseg_monai.io.annotations.annotations import Role, Shape
from stainseg_monai.io.annotations.drawing import outline

# QuPath 0.2 gives the kind of an object as its id, 0.3 as `object_type`, and later releases as `objectType`.
_QUPATH_ROLES = {
    **dict.fromkeys(("detection", "cell", "pathdetectionobject", "pathcellobject"), Role.NUCLEUS),
    **dict.fromkeys(("tmacore", "tma_core", "tmacoreobject"), Role.REGION),
}


def geojson_shapes(node: Any) -> Iterator[Shape]:
    """Features at any depth. A TMA core that is marked as missing is left out, with all that it holds."""
    if isinstance(node, list) or node["type"] == "FeatureCollection":
        for child in node if isinstance(node, list) else node["features"]:
            yield from geojson_shapes(child)
        return
    properties = node.get("properties") or {}
    if properties.get("isMissing"):
        return
    kind = str(properties.get("objectType") or properties.get("object_type") or node.get("id")).lower()
    role = _QUPATH_ROLES.get(kind, Role.UNSTATED)
    # The children of a cell are its spots, not further nuclei.
    children = [] if role is Role.NUCLEUS else list(geojson_shapes(properties.get("childObjects") or []))
    if any(child.geometry.area for child in children):
        role = Role.REGION
    geometry = node.get("nucleusGeometry") or node.get("geometry", node)  # a cell's own outline is its membrane
    if geometry and kind not in ("root", "pathrootobject"):
        yield Shape(shapely.geometry.shape(geometry), _class_of(properties), str(properties.get("name") or ""), role)
    yield from children


def _class_of(properties: dict[str, Any]) -> str:
    stated = properties.get("classification") or ""
    if isinstance(stated, dict):
        return str(stated.get("name") or ": ".join(stated.get("names", ())))
    return str(stated)


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and "annotations" in document


def coco_images(document: Any) -> dict[str, Any]:
    """Each image's id, by its file's name without the suffix."""
    return {PureWindowsPath(image["file_name"]).stem: image["id"] for image in document["images"]}


def coco_shapes(document: Any, image_name: str) -> Iterator[Shape]:
    """The instances of the named image, or of the file's only one. A crowd is an area to ignore."""
    images, name = coco_images(document), Path(image_name).name
    image_id = images.get(Path(name).stem, images.get(name))
    if image_id is None:
        if len(document["images"]) != 1:
            raise ValueError(f"it lists no image named {name}")
        image_id = document["images"][0]["id"]
    classes = {category["id"]: category["name"] for category in document.get("categories", ())}
    for instance in document["annotations"]:
        if instance["image_id"] != image_id:
            continue
        if not (segmentation := instance.get("segmentation")):
            raise ValueError("an instance has a box but no segmentation")
        if isinstance(segmentation, dict):
            geometry = _run_length_area(segmentation["counts"], segmentation["size"][0])
        else:
            geometry = shapely.MultiPolygon([outline(np.reshape(ring, (-1, 2))) for ring in segmentation])
        role = Role.IGNORE if instance.get("iscrowd") else Role.NUCLEUS
        yield Shape(geometry, str(classes.get(instance.get("category_id"), "")), role=role)


def _run_length_area(counts: str | list[int], height: int) -> shapely.Geometry:
    """COCO's runs go down the columns, and alternate between background and object."""
    edges = np.cumsum(_unpacked(counts) if isinstance(counts, str) else counts).tolist()
    strips = [
        (x, max(start - x * height, 0), x + 1, min(end - x * height, height))
        for start, end in zip(edges[::2], edges[1::2], strict=False)
        for x in range(start // height, -(-end // height))
    ]
    return shapely.union_all(shapely.box(*np.reshape(strips, (-1, 4)).T))


def _unpacked(text: str) -> list[int]:
    """Signed numbers, five bits a character. From the fourth on, each is relative to the one two places before."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            counts.append(value - ((code & 16) >> 4 << shift) + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
