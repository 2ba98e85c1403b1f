"""Open any supported image with the reader that suits its content."""

import glob
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import openslide
import tifffile
from PIL import UnidentifiedImageError

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.dicom.detection import HAS_EXTRA, dicom_files_in, is_dicom, only_series_in, series_uid
from stainseg_monai.io.slides.integrity import check_tiff
from stainseg_monai.io.slides.metadata import ome_file_names
from stainseg_monai.io.slides.picture import PictureSlide
from stainseg_monai.io.slides.refusals import SLIDE_SUFFIXES, check_holds_scan, needs_converting, unopenable
from stainseg_monai.io.slides.scenes import scenes_among
from stainseg_monai.io.slides.slide import ArraySlide, Slide, check_untiled_size, damaged, needs_extra
from stainseg_monai.io.slides.stacks import Stack, StackSlide
from stainseg_monai.io.slides.tiff import is_plain_colour, rare_colour_stack, tiff_stacks
from stainseg_monai.io.slides.vendor import VendorSlide

IMAGE_SUFFIXES = SLIDE_SUFFIXES | {".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp"}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PICTURE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
_CZI_SIGNATURE = b"ZISRAWFILE"
# What the format libraries raise on a header that makes no sense.
_HEADER_ERRORS = (OSError, ValueError, LookupError, TypeError, ArithmeticError, RuntimeError, SyntaxError, struct.error)


def open_slide(source: str | Path | np.ndarray, scene: int = 0) -> Slide:
    """Open an image for reading. Label and macro photos are never opened.

    Args:
        source: A file, an OME-Zarr folder, the folder of one DICOM series, or H×W×3 uint8 pixels.
        scene: An index into `scene_names(source)`.
    """
    if not isinstance(source, str | Path):
        return ArraySlide(source)
    with _scenes_of(Path(source)) as scenes:
        if not 0 <= scene < len(scenes):
            raise StainsegError(f"{source}: has no scene {scene + 1}; choose one from 1 to {len(scenes)}")
        slide = scenes[scene]()
    if len(scenes) > 1:
        slide.facts = {"scene": _scene_name(scene), "scenes": len(scenes), **slide.facts}
    return slide


def scene_names(path: str | Path) -> list[str]:
    """A name for each separately scanned area in a file; most files have one.

    The names are `scene1`, `scene2` and so on, since the file's own names can identify a patient.
    """
    with _scenes_of(Path(path)) as scenes:
        return [_scene_name(index) for index in range(len(scenes))]


def is_slide_folder(path: Path) -> bool:
    """Whether a folder is itself one image, as an OME-Zarr is, rather than a folder of images."""
    return any((path / name).is_file() for name in (".zgroup", ".zattrs", "zarr.json"))


def read_image(path: str | Path) -> np.ndarray:
    """A whole image as H×W×3 uint8."""
    with open_slide(path) as slide:
        check_untiled_size(slide.name, slide.bounds.width, slide.bounds.height)
        return slide.read(slide.bounds)


def looks_like_image(path: Path) -> bool:
    """Whether a file starts as an image does, whatever its name."""
    try:
        return _signature(path).startswith((*_TIFF_SIGNATURES, _CZI_SIGNATURE, *_PICTURE_SIGNATURES))
    except OSError:
        return False


def files_of_slide(path: Path) -> list[Path]:
    """The files that a slide's pixels may come from: some formats keep them in or beside the one that is named."""
    if is_slide_folder(path):
        return sorted(file for file in path.rglob("*") if file.is_file())
    if path.is_dir():
        return dicom_files_in(path)
    if uid := series_uid(path):
        return [file for file in dicom_files_in(path.parent) if series_uid(file) == uid] or [path]
    if path.suffix.lower() == ".mrxs":
        return [path, *sorted(path.with_suffix("").glob("*"))]
    if path.suffix.lower() in (".vms", ".vmu"):
        return sorted(path.parent.glob(f"{glob.escape(path.stem)}*"))
    if ".ome." in path.name.lower() and len(names := ome_file_names(path)) > 1 and path.name in names:
        return [file for file in map(path.with_name, names) if file.is_file()]
    return [path]


def _scene_name(index: int) -> str:
    return f"scene{index + 1}"


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


@contextmanager
def _scenes_of(path: Path) -> Iterator[list[Callable[[], Slide]]]:
    """A function that opens each scene. The file is closed afterwards, unless an opened slide has taken it over."""
    if path.is_dir() and not is_slide_folder(path):
        path = only_series_in(path)
    if not path.exists():
        raise StainsegError(f"{path}: no such file; check the path")
    try:
        with ExitStack() as cleanup:
            yield _scenes_by_content(path, cleanup)
    except StainsegError:
        raise
    except PermissionError as error:
        raise StainsegError(f"{path}: may not be read by this user; change its permissions") from error
    except (UnidentifiedImageError, openslide.OpenSlideError) as error:
        raise unopenable(path, error) from error
    except _HEADER_ERRORS as error:
        # A message such as "list index out of range" would tell the user nothing.
        cause = error if isinstance(error, OSError | ValueError | RuntimeError) else "its header is incomplete"
        raise damaged(str(path), cause) from error


def _scenes_by_content(path: Path, cleanup: ExitStack) -> list[Callable[[], Slide]]:
    name = str(path)
    if path.is_dir():
        if not find_spec("zarr"):
            raise needs_extra(name, "OME-Zarr", "zarr")
        from stainseg_monai.io.slides.ome_zarr import zarr_stacks

        return [partial(_open_stack, name, stack, cleanup) for stack in scenes_among(name, zarr_stacks(path))]
    if HAS_EXTRA and is_dicom(path):
        from stainseg_monai.io.dicom.series import Series
        from stainseg_monai.io.slides.dicom import DicomSlide

        return [lambda: DicomSlide(Series.of_file(path, dicom_files_in(path.parent)), name)]
    signature = _signature(path)
    is_picture = signature.startswith(_PICTURE_SIGNATURES) and path.suffix.lower() != ".mrxs"  # which starts as a JPEG
    vendor = None if is_picture else openslide.OpenSlide.detect_format(path)
    check_holds_scan(path, vendor)
    if signature.startswith(_CZI_SIGNATURE):
        if not find_spec("pylibCZIrw"):
            return [partial(_open_czi_without_extra, path)]
        from stainseg_monai.io.slides.czi import czi_stacks

        return [partial(_open_stack, name, stack, cleanup) for stack in scenes_among(name, czi_stacks(path, cleanup))]
    # Other vendors' TIFFs have overlapping or displaced tiles, which only OpenSlide puts right.
    if signature.startswith(_TIFF_SIGNATURES) and vendor in (None, "aperio", "generic-tiff"):
        tiff = cleanup.enter_context(tifffile.TiffFile(path, is_ndpi=False))
        check_tiff(name, tiff)
        if tiff.is_scn or tiff.is_bif:
            raise needs_converting(path, "a variant of its scanner's format that OpenSlide does not know")
        stacks = scenes_among(name, tiff_stacks(name, tiff))
        return [partial(_open_tiff_stack, path, stack, vendor, cleanup) for stack in stacks]
    return [partial(VendorSlide if vendor else PictureSlide, path)]


def _open_stack(name: str, stack: Stack, cleanup: ExitStack) -> Slide:
    owned = ExitStack()
    slide = StackSlide(name, stack, owned.close)
    owned.push(cleanup.pop_all())
    return slide


def _open_tiff_stack(path: Path, stack: Stack, vendor: str | None, cleanup: ExitStack) -> Slide:
    if is_plain_colour(stack.header):
        return _open_stack(str(path), stack, cleanup)
    if len(stack.fields[0]) > 1:
        raise rare_colour_stack(str(path))
    if vendor and stack.header.index == 0 and not any(stack.orientation):
        return VendorSlide(path)
    slide = PictureSlide(path, stack.header.index)
    slide.recorded_size = stack.pixel_size and PixelSize(*stack.orientation.swapped(*stack.pixel_size))
    return slide


def _open_czi_without_extra(path: Path) -> Slide:
    """OpenSlide reads the commonest CZI files, but would join their scenes on one canvas."""
    with suppress(openslide.OpenSlideError):
        slide = VendorSlide(path)
        if not slide.has_several_regions:
            return slide
        slide.close()
    raise needs_extra(str(path), "this CZI file", "czi")
