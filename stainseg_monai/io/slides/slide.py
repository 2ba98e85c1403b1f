"""What every image source offers, from a tile in memory to a pyramid on disk."""

import logging
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Self

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import MAX_MPP, MIN_MPP, Box, PixelSize
from stainseg_monai.io.icc import table_to_srgb

_warn_once = lru_cache(logging.getLogger(__name__).warning)

MAX_UNTILED_PIXELS = 400_000_000
MAX_OVERVIEW_PIXELS = 30_000_000


class Slide(ABC):
    """An image that is read a box at a time, as sRGB, from any thread. `scanned` is the part that holds the scan."""

    def __init__(
        self, name: str, width: int, height: int, recorded_size: PixelSize | None, icc_profile: bytes | None = None
    ) -> None:
        self.name = name
        self.scene_count = 1
        self.facts: dict[str, int | float | str] = {}
        self.bounds = self.scanned = Box(0, 0, width, height)
        self.recorded_size, self.icc_profile = recorded_size, icc_profile
        self._to_srgb, self._colour_policy = None, "no profile; taken as sRGB"
        if icc_profile:
            try:
                self._to_srgb = table_to_srgb(bytes(icc_profile))
                self._colour_policy = "converted to sRGB by the file's profile" if self._to_srgb else "sRGB profile"
            except StainsegError:
                _warn_once(f"{name}: its ICC profile is damaged or not for RGB, so its colours are taken as sRGB")
                self._colour_policy = "unusable profile; taken as sRGB"

    @property
    def colour_policy(self) -> str:
        return self._colour_policy

    def read(self, box: Box) -> np.ndarray:
        """H×W×3 uint8 pixels of a level-0 box inside `bounds`. The caller must not write to them."""
        return self._to_srgb(self._read(box)) if self._to_srgb else self._read(box)

    def overview(self) -> np.ndarray | None:
        """The coarsest stored level, if it is small enough to read whole."""
        stored = self._overview()
        return self._to_srgb(stored) if self._to_srgb and stored is not None else stored

    @abstractmethod
    def _read(self, box: Box) -> np.ndarray:
        """The colours as stored."""

    def _overview(self) -> np.ndarray | None:
        return None

    def close(self) -> None:  # noqa: B027
        """Release the file, if one is open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def pixel_size(self, mpp: float | PixelSize | None = None) -> PixelSize:
        """`mpp` if given, else the file's own pixel size if it is plausible."""
        recorded = self.recorded_size
        if mpp is not None:
            stated = PixelSize.stated(mpp)
            if recorded and recorded.plausible and not np.allclose(stated, recorded, rtol=0.02):
                _warn_once(
                    f"{self.name}: using the stated {stated.mean:g} µm/px, though the file says {recorded.mean:g}"
                )
            return stated
        remedy = "state it with --mpp (about 0.25 at 40×, 0.5 at 20×)"
        if recorded is None:
            raise StainsegError(f"{self.name}: no pixel size is recorded; {remedy}")
        if not recorded.plausible:
            raise StainsegError(
                f"{self.name}: the recorded pixel size, {recorded.mean:.4g} µm/px, is outside the {MIN_MPP}–{MAX_MPP} "
                f"at which nuclei can be found; if the record is wrong, {remedy}"
            )
        return recorded


class ArraySlide(Slide):
    """An image held in memory."""

    def __init__(self, rgb: np.ndarray, name: str = "image", recorded_size: PixelSize | None = None) -> None:
        rgb = np.asarray(rgb)
        if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or rgb.size == 0:
            raise StainsegError(f"{name}: expected H×W×3 uint8 RGB pixels, not shape {rgb.shape} of {rgb.dtype}")
        super().__init__(name, rgb.shape[1], rgb.shape[0], recorded_size)
        self._rgb = np.ascontiguousarray(rgb)

    def _read(self, box: Box) -> np.ndarray:
        return self._rgb[box.within(self.bounds)]


def check_untiled_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_UNTILED_PIXELS:
        raise too_large(name)


def too_large(name: str) -> StainsegError:
    return StainsegError(
        f"{name}: past the limit of {MAX_UNTILED_PIXELS // 10**6} megapixels for what is read whole; "
        "save an image as a tiled TIFF, and a mask as outlines or at a smaller scale"
    )


def not_colour(name: str) -> StainsegError:
    return StainsegError(f"{name}: greyscale or fluorescence, not RGB; give a brightfield colour image of H&E")


def unused_bits(brightest: int) -> int:
    """Cameras put 8, 10, 12 or 14 bits into 16. A brightfield image uses over a quarter of its range."""
    return min(8, (16 - int(brightest).bit_length()) // 2 * 2)


def to_eight_bits(samples: np.ndarray, unused: int) -> np.ndarray:
    return np.minimum(samples >> (8 - unused), 255).astype(np.uint8)


def onto_white(rgba: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Transparent areas were never scanned: show them as glass."""
    rgb, alpha = rgba[..., :3], rgba[..., 3:4]
    if alpha.min() == 255:
        return np.ascontiguousarray(rgb)
    covered = rgb.astype(np.uint16) if premultiplied else (rgb.astype(np.uint16) * alpha + 127) // 255
    return np.minimum(covered + (255 - alpha), 255).astype(np.uint8)
