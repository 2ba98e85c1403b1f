"""Read any file of shapes as `Annotations`, in the level-0 pixels of its slide."""

import codecs
import gzip
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openslide
import shapely
import tifffile

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.annotations.annotations import Annotations
from stainseg_monai.io.annotations.json_formats import coco_shapes, geojson_shapes, is_coco
from stainseg_monai.io.annotations.points import POINT_TABLE_SUFFIXES, read_point_table
from stainseg_monai.io.annotations.xml_formats import asap_shapes, layer_shapes, ndpa_shapes
from stainseg_monai.io.slides.slide import Slide

MAX_ANNOTATION_BYTES = 500_000_000
_DOCUMENT_SUFFIXES = frozenset({".geojson", ".json", ".xml", ".annotations", ".ndpa"})
SHAPE_SUFFIXES = _DOCUMENT_SUFFIXES | POINT_TABLE_SUFFIXES | {".zip", ".roi"}
_NDPI_OFFSET_TAGS = (65422, 65423)  # from the centre of the glass to the centre of the scan, in nanometres
_FAULTS = (
    *(OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, SyntaxError, RuntimeError),
    *(struct.error, zlib.error, zipfile.BadZipFile, shapely.errors.ShapelyError),
)


class Canvas(Slide):
    """Stands for an image whose pixels are not at hand, so that labels can be placed on it. It reads as white."""

    def __init__(
        self, name: str, bounds: Box, scanned: Box | None = None, recorded_size: PixelSize | None = None
    ) -> None:
        super().__init__(name, bounds.width, bounds.height, recorded_size)
        self.bounds, self.scanned = bounds, scanned or Box(0, 0, bounds.right, bounds.bottom)

    def _read(self, box: Box) -> np.ndarray:
        return np.full((*box.shape, 3), 255, np.uint8)


def holds_shapes(path: Path) -> bool:
    """Whether the name is that of outlines or points, rather than of a mask."""
    return Path(path.name.lower().removesuffix(".gz")).suffix in SHAPE_SUFFIXES


def read_annotations(path: str | Path, slide: Slide | None = None) -> Annotations:
    """Read GeoJSON, COCO, ASAP, ImageScope, HALO, NDPA, ImageJ ROIs or a table of points, compressed or not.

    Args:
        path: the file.
        slide: the image that was annotated. QuPath counts from the corner of its scanned area and NDP.view from the
            centre of its glass, and a COCO file may cover many images. Without it, coordinates stay as written.
    """
    path = Path(path)
    if not path.is_file():
        raise StainsegError(f"{path}: no such file; check the path")
    _check_size(path, path.stat().st_size)
    try:
        annotations = _read(path, slide)
        if not np.isfinite(shapely.get_coordinates(annotations.geometries)).all():
            raise ValueError("a coordinate is not a finite number")
    except StainsegError:
        raise
    except _FAULTS as error:
        raise StainsegError(
            f"{path}: cannot be read as annotations ({error}); give QuPath GeoJSON, COCO JSON, ImageJ ROIs, or the "
            "XML of ASAP, ImageScope, HALO or NDP.view"
        ) from error
    return annotations


def _check_size(path: Path, size: int) -> None:
    if size > MAX_ANNOTATION_BYTES:
        raise StainsegError(f"{path}: past the limit of {MAX_ANNOTATION_BYTES // 10**6} MB; export fewer objects")


def _read(path: Path, slide: Slide | None) -> Annotations:
    if path.suffix.lower() in POINT_TABLE_SUFFIXES:
        shapes, is_qupaths = read_point_table(path)
        return _from_qupath(Annotations.of(path, shapes), slide if is_qupaths else None)
    contents = list(_contents(path))
    if contents and all(content.startswith(b"Iout") for content in contents):
        from stainseg_monai.io.annotations.imagej import imagej_shape

        return Annotations.of(path, map(imagej_shape, contents))
    if len(contents) != 1:
        raise ValueError(f"it holds {len(contents)} annotation files, not one")
    if contents[0][:200].lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n").startswith(b"<"):
        return _from_xml(path, ElementTree.fromstring(contents[0].lstrip()), slide)
    document = json.loads(contents[0])
    if is_coco(document):
        return Annotations.of(path, coco_shapes(document, slide.name if slide else path.name))
    return _from_qupath(Annotations.of(path, geojson_shapes(document)), slide)


def _contents(path: Path) -> Iterator[bytes]:
    """The file's bytes, or those of each annotation file in an archive."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
            for name in map(Path, archive.namelist()):
                if name.suffix.lower() in (*_DOCUMENT_SUFFIXES, ".roi") and not name.name.startswith("."):
                    yield archive.read(name.as_posix())
    else:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_ANNOTATION_BYTES + 1)
        _check_size(path, len(content))
        yield content


def _from_xml(path: Path, root: ElementTree.Element, slide: Slide | None) -> Annotations:
    if root.tag == "annotations":
        return _from_glass_centre(Annotations.of(path, ndpa_shapes(root)), slide)
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"its root is <{root.tag}>")
    stored = Annotations.of(path, asap_shapes(root) if root.tag == "ASAP_Annotations" else layer_shapes(root))
    # These programs show pixels as they are stored, whatever the orientation tag says.
    return stored.transformed(lambda points: slide.orientation.to_upright(points, slide.bounds)) if slide else stored


def _from_qupath(annotations: Annotations, slide: Slide | None) -> Annotations:
    """QuPath counts from the scanned area's corner; other writers, as of `nuclei.geojson`, from the slide's."""
    if slide is None or not slide.qupath_differs:
        return annotations
    moved, path = annotations.transformed(slide.from_qupath), annotations.path

    def fits(shapes: Annotations) -> bool:
        return bool(shapely.intersects(shapely.box(*slide.scanned), shapely.centroid(shapes.geometries)).all())

    is_ours = path.name == "nuclei.geojson" and path.with_suffix(".qupath.geojson").exists()
    return annotations if fits(annotations) and (is_ours or not fits(moved)) else moved


def _from_glass_centre(annotations: Annotations, slide: Slide | None) -> Annotations:
    if slide is None or slide.recorded_size is None:
        raise StainsegError(
            f"{annotations.path}: NDPA is in nanometres, so it needs a slide that records its pixel size; "
            "give it with the .ndpi file that it was drawn on"
        )
    offset, centre = np.zeros(2), np.array([slide.bounds.width, slide.bounds.height]) / 2
    if Path(slide.name).suffix.lower() == ".ndpi" and Path(slide.name).is_file():
        with tifffile.TiffFile(
            slide.name, is_ndpi=openslide.OpenSlide.detect_format(slide.name) == "hamamatsu"
        ) as tiff:
            offset = np.array([tiff.pages.first.tags.valueof(tag, 0) for tag in _NDPI_OFFSET_TAGS])
    nanometres = 1000 * np.array(slide.recorded_size)
    return annotations.transformed(lambda points: (points - offset) / nanometres + centre)
