"""PNG, JPEG and other pictures that are decoded whole."""

import threading
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.icc import picture_in_srgb
from stainseg_monai.io.slides.slide import (
    MAX_UNTILED_PIXELS,
    Slide,
    not_colour,
    onto_white,
    to_eight_bits,
    too_large,
    unused_bits,
)

# Pillow's own guard would refuse pictures that are within our limit.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_UNTILED_PIXELS)


def open_picture(path: Path) -> ImageFile.ImageFile:
    """One that is too large is refused before its pixels are read."""
    try:
        picture = Image.open(path)
    except Image.DecompressionBombError:
        raise too_large(str(path)) from None
    if picture.width * picture.height > MAX_UNTILED_PIXELS:
        picture.close()
        raise too_large(str(path))
    return picture


class PictureSlide(Slide):
    """Upright, as a viewer shows it. Opening reads the header alone."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._rgb: np.ndarray | None = None
        with open_picture(path) as stored:
            if stored.mode != "P" and Image.getmodebase(stored.mode) != "RGB":
                raise not_colour(str(path))
            # Not a PNG's own method, which decodes every pixel to look for tags behind them.
            self._orientation = Image.Image.getexif(stored).get(ExifTags.Base.Orientation, 1)
            order: slice = slice(None, None, -1 if self._orientation in (5, 6, 7, 8) else 1)
            width, height = (
                stored.size if stored.format == "TIFF" else tuple(stored.size)[order]
            )  # Pillow turns a TIFF's
            dpi, profile = stored.info.get("dpi"), stored.info.get("icc_profile")
            self._cmyk_profile = profile if stored.mode == "CMYK" else None
        size = PixelSize(*(25400 / float(dots) for dots in dpi[order])) if dpi and min(dpi) > 0 else None
        super().__init__(str(path), width, height, size, None if self._cmyk_profile else profile)

    @property
    def colour_policy(self) -> str:
        return "converted to sRGB by the file's profile" if self._cmyk_profile else super().colour_policy

    def _read(self, box: Box) -> np.ndarray:
        with self._lock:
            if self._rgb is None:
                try:
                    self._rgb = self._decode()
                except (OSError, SyntaxError, imagecodecs.PngError) as error:
                    raise StainsegError(f"{self.name}: is truncated or damaged ({error}); copy it again") from error
        return self._rgb[box.within(self.bounds)]

    def _decode(self) -> np.ndarray:
        with Image.open(self._path) as stored:
            picture: Image.Image = stored
            if stored.format == "PNG" and ";16" in str(stored.tile[0].args):  # Pillow would keep just the top byte
                samples = imagecodecs.png_decode(self._path.read_bytes())
                picture = Image.fromarray(to_eight_bits(samples, unused_bits(samples[..., :3].max())))
            picture.load()
            if stored.format != "TIFF":
                picture.getexif()[ExifTags.Base.Orientation] = self._orientation
                ImageOps.exif_transpose(picture, in_place=True)
            if self._cmyk_profile:
                picture = picture_in_srgb(picture, self._cmyk_profile, self.name)
            if picture.has_transparency_data:
                return onto_white(np.asarray(picture.convert("RGBA")))
            return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
