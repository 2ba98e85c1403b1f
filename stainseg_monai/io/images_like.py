"""Write new pixels for an image, under its name and in its format as far as we can write that."""

import struct
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.codecs import deflate, deflate_with_predictor, horizontal_differences
from stainseg_monai.io.listing import file_stem
from stainseg_monai.io.slides.slide import Slide

MAX_PLAIN_TIFF_PIXELS = 4096**2
_JPEG = {"quality": 95, "subsampling": 0}
_PICTURES: dict[str, dict] = {
    ".png": {},
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": {"lossless": True},
    ".jp2": {},
    ".bmp": {},
}
_PNG_RGB, _PNG_FILTER_SUB, _PNG_METRES = 2, 1, 1
_STRIP_PIXELS = 2**17
_TIFFS = (".tif", ".tiff", ".btf", ".svs")


def writable_name(path: Path, scene: int | None) -> Path:
    """The same path, with the scene's number if it has one, and as an OME-TIFF if we cannot write its format."""
    stem = file_stem(path)
    suffix = path.name[len(stem) :] if path.suffix.lower() in (*_PICTURES, *_TIFFS) else ".ome.tif"
    return path.with_name(stem + ("" if scene is None else f"_scene{scene + 1}") + suffix)


def needs_pyramid(path: Path, slide: Slide) -> bool:
    """Whether the file at `path` should be a pyramid, rather than the plain picture that tile loaders expect."""
    if path.suffix.lower() in _PICTURES:
        return False
    is_slide = path.name.lower().endswith((".svs", ".ome.tif", ".ome.tiff")) or len(slide.downsamples) > 1
    return is_slide or slide.bounds.area > MAX_PLAIN_TIFF_PIXELS


def write_picture(path: Path, rgb: np.ndarray, pixel_size: PixelSize | None) -> None:
    """Write H×W×3 uint8 pixels in the format that the suffix names."""
    if path.suffix.lower() == ".png":
        _write_png(path, rgb, pixel_size)
    elif path.suffix.lower() in _PICTURES:
        dpi = {"dpi": tuple(25400 / side for side in pixel_size)} if pixel_size and _holds(path, pixel_size) else {}
        Image.fromarray(rgb).save(path, None, **_PICTURES[path.suffix.lower()], **dpi)
    else:
        _write_plain_tiff(path, rgb, pixel_size)


def _write_png(path: Path, rgb: np.ndarray, pixel_size: PixelSize | None) -> None:
    """Pillow's encoder tries every filter and uses zlib. It takes ten times as long, for files 7% smaller."""
    height, width = rgb.shape[:2]
    rows = np.insert(horizontal_differences(rgb).reshape(height, -1), 0, _PNG_FILTER_SUB, axis=1)
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        PngImagePlugin.putchunk(file, b"IHDR", struct.pack(">2I5B", width, height, 8, _PNG_RGB, 0, 0, 0))
        if pixel_size:
            per_metre = (round(1e6 / side) for side in pixel_size)
            PngImagePlugin.putchunk(file, b"pHYs", struct.pack(">2IB", *per_metre, _PNG_METRES))
        PngImagePlugin.putchunk(file, b"IDAT", deflate(rows))
        PngImagePlugin.putchunk(file, b"IEND")


def _write_plain_tiff(path: Path, rgb: np.ndarray, pixel_size: PixelSize | None) -> None:
    rows = min(len(rgb), max(1, _STRIP_PIXELS // rgb.shape[1]))
    tifffile.imwrite(
        path,
        (deflate_with_predictor(rgb[top : top + rows]) for top in range(0, len(rgb), rows)),
        shape=rgb.shape,
        dtype=rgb.dtype,
        photometric="rgb",
        rowsperstrip=rows,
        compression="zlib",
        predictor=True,
        resolution=pixel_size and (1e4 / pixel_size.x, 1e4 / pixel_size.y),
        resolutionunit="CENTIMETER" if pixel_size else None,
    )


def _holds(path: Path, pixel_size: PixelSize) -> bool:
    """JPEG keeps dots per inch in 16 bits, which would wrap round to a wrong pixel size below 0.39 µm."""
    return path.suffix.lower() not in (".jpg", ".jpeg") or 25400 / min(pixel_size) < 2**16 - 1
