"""Read the ASAP XML that QuPath submits, and turn it into labels."""

from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.annotations.annotations import Annotations, Role, Shape
from stainseg_monai.io.annotations.fields import FieldLabels, field_of_shapes
from stainseg_monai.io.annotations.reading import read_annotations

_MAX_NUCLEUS_UM2 = 2000
# A nucleus whose centre lies outside a region is not sent with it, but may reach this far in.
_RIM_UM = 4
# QuPath cuts the fraction off each coordinate: 0.5 on average from a drawn outline, and 0.25 from one of ours.
_TRUNCATION_PX = 0.3
_STRAY_PX = 8


@dataclass(frozen=True)
class Submission:
    """Submitted shapes. If there is a `patch`, which is a box of the slide, they count from that box's corner."""

    patch: Box | None
    shapes: Annotations

    @classmethod
    def read(cls, path: Path, pixel_size: PixelSize) -> "Submission":
        """Every outline of a nucleus's size is a nucleus. Larger shapes count only as regions or as ignored areas."""
        if path.suffix.lower() != ".xml":
            raise StainsegError(f"{path}: not an .xml file; submit ASAP XML, as QuPath's extension does")
        shapes, root = read_annotations(path).separated(), ElementTree.fromstring(path.read_bytes().lstrip())
        if root.tag != "ASAP_Annotations":
            raise StainsegError(f"{path}: not ASAP XML; submit that, as QuPath's extension does")
        if all(point.attrib[axis].lstrip("-").isdecimal() for point in root.iter("Coordinate") for axis in "XY"):
            shapes = shapes.transformed(lambda points: points + _TRUNCATION_PX)
        area_um2 = shapely.area(shapes.geometries) * pixel_size.area
        is_nucleus = (shapes.roles == Role.UNSTATED) & (area_um2 <= _MAX_NUCLEUS_UM2)
        shapes = replace(shapes, roles=np.where(is_nucleus, Role.NUCLEUS, shapes.roles))[area_um2 > 0]
        if not len(shapes.areas(Role.NUCLEUS)) and not len(shapes.areas(Role.REGION)):
            raise StainsegError(
                f"{path}: holds no outline of a nucleus's size; outline each nucleus, give it the class Nuclei, "
                "and check the pixel size"
            )
        return cls(_patch(path, root), shapes)

    @property
    def path(self) -> Path:
        return self.shapes.path

    @property
    def regions(self) -> np.ndarray:
        return self.shapes.areas(Role.REGION).geometries

    def check_inside(self, bounds: Box) -> None:
        centres = shapely.centroid(self.shapes.areas(Role.NUCLEUS).geometries)
        inside = shapely.contains(shapely.box(*bounds.grow(_STRAY_PX, _STRAY_PX)), centres)
        if not inside.all():
            raise StainsegError(
                f"{self.path}: {(~inside).sum()} of its nuclei lie outside the {bounds.width}×{bounds.height} pixels "
                "that it is for; submit it for its own image, with points counted from a patch's corner"
            )

    def fields(self, bounds: Box) -> list[Box]:
        """The boxes within which every nucleus is taken to be outlined."""
        return [bounds] if self.patch and not len(self.regions) else self.shapes.fields(bounds)

    def labels(self, field: Box, slide_bounds: Box, pixel_size: PixelSize) -> FieldLabels:
        """The field's nuclei. Along its edge, unless the slide ends there too, background is unannotated."""
        rim = round(_RIM_UM / pixel_size.mean)
        drawn = shapely.union_all(self.regions) if len(self.regions) else shapely.box(*field)
        beyond = shapely.box(*field.grow(2 * rim, 2 * rim)).difference(shapely.box(*slide_bounds))
        complete = drawn.intersection(shapely.box(*field)).buffer(1).union(beyond).buffer(-rim - 1, join_style="mitre")
        ignored = shapely.union_all(self.shapes.areas(Role.IGNORE).geometries)
        if complete.difference(ignored).intersection(shapely.box(*field)).area == 0:
            raise StainsegError(
                f"{self.path}: a region is too small or all ignored; draw one over {3 * _RIM_UM} µm wide"
            )
        others = self.shapes[self.shapes.roles != Role.REGION]
        shapes = map(Shape, others.geometries, others.classes, others.names, others.roles)
        within_rim = Annotations.of(self.path, [Shape(complete, role=Role.REGION), *shapes])
        return field_of_shapes(within_rim, field, field).renamed({})


def _patch(path: Path, root: ElementTree.Element) -> Box | None:
    header = root.find("Annotations")
    try:
        x, y, width, height = (0 if header is None else int(header.get(key, 0)) for key in "XYWH")
    except ValueError:
        raise StainsegError(f"{path}: X, Y, W and H are not whole numbers; give the patch's place in pixels") from None
    return Box(x, y, x + width, y + height) if width > 0 and height > 0 else None
