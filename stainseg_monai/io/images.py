"""Open any supported image with the reader that suits its content."""

import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import openslide
import tifffile
from PIL import Image, ImageOps

from stainseg_monai.errors import StainsegError
from stainseg_monai.io.dicom.detection import HAS_EXTRA, is_dicom, only_series_in
from stainseg_monai.io.geometry import PixelSize
from stainseg_monai.io.slide import MAX_UNTILED_PIXELS, ArraySlide, Slide, check_untiled_size, not_colour, onto_white
from stainseg_monai.io.tiff_slide import TiffSlide, is_plain_colour
from stainseg_monai.io.vendor_slide import VendorSlide

IMAGE_SUFFIXES = frozenset(
    ".png .jpg .jpeg .bmp .webp .tif .tiff .btf .svs .ndpi .vms .vmu .scn .mrxs .svslide .bif .czi .avs .dcm".split()  # noqa: SIM905
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Pillow's own guard would refuse pictures that are within our limit.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_UNTILED_PIXELS)


def open_slide(source: str | Path | np.ndarray) -> Slide:
    """A file, the folder of one DICOM series, or H×W×3 uint8 pixels."""
    if not isinstance(source, str | Path):
        return ArraySlide(source)
    path = only_series_in(Path(source)) if Path(source).is_dir() else Path(source)
    if not path.is_file():
        raise StainsegError(f"{path}: no such file; check the path")
    try:
        return _open_by_content(path)
    except StainsegError:
        raise
    except Image.DecompressionBombError as error:
        raise StainsegError(f"{path}: too large for an untiled image; save it as a tiled TIFF") from error
    except (OSError, ValueError, IndexError, SyntaxError, struct.error, openslide.OpenSlideError) as error:
        cause = "the file is empty" if path.stat().st_size == 0 else error
        raise StainsegError(
            f"{path}: cannot be read as an image ({cause}); give a whole PNG, JPEG, TIFF or slide file"
        ) from error


def read_image(path: str | Path) -> np.ndarray:
    """A whole image as H×W×3 uint8."""
    with open_slide(path) as slide:
        check_untiled_size(slide.name, slide.bounds.width, slide.bounds.height)
        return slide.read(slide.bounds)


def _open_by_content(path: Path) -> Slide:
    if HAS_EXTRA and is_dicom(path):
        from stainseg_monai.io.dicom.series import Series
        from stainseg_monai.io.dicom.slide import DicomSlide

        return DicomSlide(Series.of_file(path), str(path))
    vendor = openslide.OpenSlide.detect_format(path)
    with path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF_SIGNATURES
    # Other vendors' TIFFs have overlapping or displaced tiles, which only OpenSlide puts right.
    if is_tiff and vendor in (None, "aperio", "generic-tiff"):
        with ExitStack() as cleanup:
            tiff = cleanup.enter_context(tifffile.TiffFile(path, is_ndpi=False))
            if is_plain_colour(tiff.series[0].keyframe):
                slide = TiffSlide(path, tiff)
                cleanup.pop_all()
                return slide
    return VendorSlide(path) if vendor else _open_picture(path)


def _open_picture(path: Path) -> Slide:
    with Image.open(path) as stored:
        check_untiled_size(str(path), *stored.size)
        if stored.mode != "P" and Image.getmodebase(stored.mode) != "RGB":
            raise not_colour(str(path))
        dpi = stored.info.get("dpi")
        size = PixelSize(25400 / float(dpi[0]), 25400 / float(dpi[1])) if dpi and min(dpi) > 0 else None
        picture = ImageOps.exif_transpose(stored)
    if picture.has_transparency_data:
        return ArraySlide(onto_white(np.asarray(picture.convert("RGBA"))), str(path), size)
    return ArraySlide(np.asarray(picture.convert("RGB")), str(path), size)
