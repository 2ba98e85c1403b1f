"""Open any supported image with the reader that suits its content."""

import glob
import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import openslide
import tifffile

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.dicom.detection import HAS_EXTRA, dicom_files_in, is_dicom, only_series_in, series_uid
from stainseg_monai.io.slides.picture import PictureSlide
from stainseg_monai.io.slides.slide import ArraySlide, Slide, check_untiled_size
from stainseg_monai.io.slides.tiff import TiffSlide, is_plain_colour
from stainseg_monai.io.slides.vendor import VendorSlide

IMAGE_SUFFIXES = frozenset(
    ".png .jpg .jpeg .jp2 .bmp .webp .tif .tiff .btf .svs .ndpi .vms .vmu .scn .mrxs .svslide .bif .czi .avs .dcm".split()  # noqa: E501, SIM905
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_slide_folder(path: Path) -> bool:
    """Whether a folder is itself one image, as an OME-Zarr is, rather than a folder of images."""
    return any((path / name).is_file() for name in (".zgroup", ".zattrs", "zarr.json"))


def scene_names(path: str | Path) -> list[str]:
    """A name for each separately scanned area in a file. Most files have one."""
    with open_slide(path) as slide:
        return [f"scene{number}" for number in range(1, slide.scene_count + 1)]


def open_slide(source: str | Path | np.ndarray, scene: int = 0) -> Slide:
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


def looks_like_image(path: Path) -> bool:
    """By its first bytes, for a file whose name does not tell."""
    try:
        with path.open("rb") as file:
            return file.read(4).startswith((*_TIFF_SIGNATURES, b"\x89PNG", b"\xff\xd8\xff"))
    except OSError:
        return False


def files_of_slide(path: Path) -> list[Path]:
    """The files that a slide's pixels may come from: some formats keep them in or beside the one that is named."""
    if path.is_dir():
        return dicom_files_in(path)
    if uid := series_uid(path):
        return [file for file in dicom_files_in(path.parent) if series_uid(file) == uid] or [path]
    if path.suffix.lower() == ".mrxs":
        return [path, *sorted(path.with_suffix("").glob("*"))]
    if path.suffix.lower() in (".vms", ".vmu"):
        return sorted(path.parent.glob(f"{glob.escape(path.stem)}*"))
    return [path]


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
    return VendorSlide(path) if vendor else PictureSlide(path)
