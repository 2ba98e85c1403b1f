"""Read the ASAP XML that QuPath submits, and turn it into instance labels."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.annotations.labels import UNANNOTATED
from stainseg_monai.io.annotations.shapes import NucleiAnnotation, read_shapes

_REGION_CLASSES = {"region*", "region", "roi"}
_IGNORED_CLASSES = {"ignore*", "ignore"}
_MAX_NUCLEUS_UM2 = 2000
# A nucleus whose centre lies outside a region is not sent with it, but may reach this far in.
_RIM_UM = 4
# QuPath cuts the fraction off each coordinate: 0.5 on average from a drawn outline, and 0.25 from one of ours.
_TRUNCATION_PX = 0.3
_STRAY_PX = 8


@dataclass(frozen=True)
class Submission:
    """Shapes by role. With a `patch`, which is a box of the slide, they count from that box's corner."""

    path: Path
    patch: Box | None
    nuclei: np.ndarray
    regions: np.ndarray
    ignored: np.ndarray

    @classmethod
    def read(cls, path: Path, pixel_size: PixelSize) -> "Submission":
        if path.suffix.lower() != ".xml":
            raise StainsegError(f"{path}: not an .xml file; submit ASAP XML, as QuPath's extension does")
        shapes = read_shapes(path)
        root = ElementTree.parse(path).getroot()
        if root.tag != "ASAP_Annotations":
            raise StainsegError(f"{path}: not ASAP XML; submit that, as QuPath's extension does")
        kinds = [annotation.get("Type", "") for annotation in root.iter("Annotation")]
        geometries = np.array([_as_drawn(s.geometry, kind) for s, kind in zip(shapes, kinds, strict=True)], object)
        if all((shapely.get_coordinates(shape.geometry) % 1 == 0).all() for shape in shapes):
            geometries = shapely.transform(geometries, lambda points: points + _TRUNCATION_PX)

        classes = [shape.name.strip().lower() for shape in shapes]
        area_um2 = shapely.area(geometries) * pixel_size.area
        is_region = np.array([name in _REGION_CLASSES for name in classes], bool) & (area_um2 > 0)
        is_ignored = np.array([name in _IGNORED_CLASSES for name in classes], bool) & (area_um2 > 0)
        is_nucleus = ~is_region & ~is_ignored & (area_um2 > 0) & (area_um2 <= _MAX_NUCLEUS_UM2)
        if not is_nucleus.any() and not is_region.any():
            raise StainsegError(
                f"{path}: holds no outline of a nucleus's size; outline each nucleus, give it the class Nuclei, "
                "and check the pixel size"
            )
        return cls(path, _patch(path, root), geometries[is_nucleus], geometries[is_region], geometries[is_ignored])

    def check_inside(self, bounds: Box) -> None:
        inside = shapely.contains(shapely.box(*bounds.grow(_STRAY_PX, _STRAY_PX)), shapely.centroid(self.nuclei))
        if not inside.all():
            raise StainsegError(
                f"{self.path}: {(~inside).sum()} of its nuclei lie outside the {bounds.width}×{bounds.height} pixels "
                "that it is for; submit it for its own image, with points counted from a patch's corner"
            )

    def fields(self, bounds: Box) -> list[Box]:
        """The boxes within which the nuclei are taken to be complete."""
        if self.patch and not len(self.regions):
            return [bounds]
        return NucleiAnnotation(self.path, self.nuclei, self.regions).fields(bounds)

    def labels(self, field: Box, slide_bounds: Box, pixel_size: PixelSize) -> np.ndarray:
        """The field's instance ids. Along its edge, unless the slide ends there too, background is unannotated."""
        rim = round(_RIM_UM / pixel_size.mean)
        drawn = shapely.union_all(self.regions) if len(self.regions) else shapely.box(*field)
        beyond = shapely.box(*field.grow(2 * rim, 2 * rim)).difference(shapely.box(*slide_bounds))
        complete = drawn.intersection(shapely.box(*field)).buffer(1).union(beyond).buffer(-rim - 1, join_style="mitre")
        complete = complete.difference(shapely.union_all(self.ignored))
        if complete.intersection(shapely.box(*field)).area == 0:
            raise StainsegError(
                f"{self.path}: a region is too small or all ignored; draw one over {3 * _RIM_UM} µm wide"
            )
        nuclei = self.nuclei[~shapely.contains(shapely.union_all(self.ignored), shapely.centroid(self.nuclei))]
        return NucleiAnnotation(self.path, nuclei, np.array([complete], object)).rasterize(field, UNANNOTATED)


def _patch(path: Path, root: ElementTree.Element) -> Box | None:
    header = root.find("Annotations")
    try:
        x, y, width, height = (0 if header is None else int(header.get(key, 0)) for key in "XYWH")
    except ValueError:
        raise StainsegError(f"{path}: X, Y, W and H are not whole numbers; give the patch's place in pixels") from None
    return Box(x, y, x + width, y + height) if width > 0 and height > 0 else None


def _as_drawn(geometry: shapely.Geometry, kind: str) -> shapely.Geometry:
    """QuPath lists any shape's points: the ends of an ellipse's axes, and a brush stroke's rings one after another."""
    if kind in ("Line", "Polyline") or not isinstance(geometry, shapely.Polygon):
        return shapely.Polygon()
    if kind == "Ellipse":
        low, high = np.reshape(geometry.bounds, (2, 2))
        return shapely.transform(shapely.Point(0, 0).buffer(1), lambda unit: (low + high + unit * (high - low)) / 2)
    rings = _rings(shapely.get_coordinates(geometry)) if kind == "Geometry" else [geometry]
    return shapely.union_all(shapely.make_valid(rings, method="structure", keep_collapsed=False))


def _rings(points: np.ndarray) -> list[shapely.Polygon]:
    rings, start = [], 0
    for index in range(len(points)):
        if index - start > 2 and ((points[index] == points[start]).all() or index == len(points) - 1):
            rings.append(shapely.Polygon(points[start : index + 1]))
            start = index + 1
    return rings
