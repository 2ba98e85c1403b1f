"""PNG, JPEG and other pictures that are decoded whole."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.icc import picture_in_srgb
from stainseg_monai.io.slides.integrity import check_picture
from stainseg_monai.io.slides.orientation import Orientation
from stainseg_monai.io.slides.pixels import exposed_values, not_colour, onto_white, to_eight_bits, unused_bits
from stainseg_monai.io.slides.slide import MAX_UNTILED_PIXELS, Slide, damaged, too_large

_LIMIT_LOCK = threading.RLock()


@contextmanager
def _our_size_limit() -> Iterator[None]:
    """Pillow's guard would refuse pictures within our limit. It is the whole program's setting, so it is put back."""
    with _LIMIT_LOCK:
        theirs = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = theirs and max(theirs, MAX_UNTILED_PIXELS)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def open_picture(path: Path, content: BinaryIO | None = None, page: int = 0) -> ImageFile.ImageFile:
    """Open a picture, from `content` if it is already in memory. One that is too large is refused unread."""
    try:
        with _our_size_limit():
            picture = Image.open(content or path)
            if page:
                picture.seek(page)
    except Image.DecompressionBombError:
        raise too_large(str(path)) from None
    if picture.width * picture.height > MAX_UNTILED_PIXELS:
        picture.close()
        raise too_large(str(path))
    return picture


class PictureSlide(Slide):
    """A picture, or one page of a TIFF in a rare colour space. Opening reads the header alone."""

    def __init__(self, path: Path, page: int = 0) -> None:
        self._path, self._page, self._lock = path, page, threading.Lock()
        self._rgb: np.ndarray | None = None
        with open_picture(path, page=page) as stored:
            if stored.mode != "P" and Image.getmodebase(stored.mode) != "RGB":
                raise not_colour(str(path))
            # A PNG's own method would decode every pixel, to look for tags behind them.
            orientation = Orientation.of_tag(Image.Image.getexif(stored).get(ExifTags.Base.Orientation))
            self._turn = Orientation() if stored.format == "TIFF" else orientation  # Pillow turns a TIFF itself
            width, height = self._turn.swapped(*stored.size)
            dpi, profile = stored.info.get("dpi"), stored.info.get("icc_profile")
            self._cmyk_profile = profile if stored.mode == "CMYK" else None
        size = PixelSize(*(25400 / float(dots) for dots in orientation.swapped(*dpi))) if dpi and min(dpi) > 0 else None
        super().__init__(str(path), width, height, size, None if self._cmyk_profile else profile)
        self.orientation = orientation

    @property
    def colour_policy(self) -> str:
        return "converted to sRGB by the file's profile" if self._cmyk_profile else super().colour_policy

    def overview(self) -> None:
        """There is none, as the picture is decoded whole in any case."""

    def _read(self, box: Box) -> np.ndarray:
        with self._lock:
            if self._rgb is None:
                try:
                    self._rgb = self._turn.turn(self._decode())
                except (
                    OSError,
                    SyntaxError,
                    imagecodecs.PngError,
                    imagecodecs.SpngError,
                    imagecodecs.Jpeg8Error,
                ) as error:
                    raise damaged(self.name, error) from error
        return self._rgb[box.within(self.bounds)]

    def _decode(self) -> np.ndarray:
        encoded = self._path.read_bytes()
        with open_picture(self._path, io.BytesIO(encoded), self._page) as stored:
            picture: Image.Image = stored
            check_picture(self.name, stored, encoded)
            # For the commonest kinds, imagecodecs gives the same pixels as Pillow in two thirds of the time.
            if stored.format == "JPEG" and stored.mode == "RGB":
                return imagecodecs.jpeg8_decode(encoded, outcolorspace="RGB")
            if stored.format == "PNG" and stored.tile[0].args in ("RGB", "RGBA") and "transparency" not in stored.info:
                samples = imagecodecs.spng_decode(encoded)
                return samples if stored.mode == "RGB" else onto_white(samples)
            if stored.format == "TIFF":
                with _our_size_limit():  # Pillow checks a TIFF's size again as it loads it
                    stored.load()
            elif stored.format == "PNG" and ";16" in str(stored.tile[0].args):  # Pillow would keep just the top byte
                samples = imagecodecs.png_decode(encoded)
                picture = Image.fromarray(to_eight_bits(samples, unused_bits([exposed_values(samples)])))
            if self._cmyk_profile:
                picture = picture_in_srgb(picture, self._cmyk_profile, self.name)
            if picture.has_transparency_data:
                return onto_white(np.asarray(picture.convert("RGBA")))
            return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
