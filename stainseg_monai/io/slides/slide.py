"""What every image source offers, from a tile in memory to a pyramid on disk."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import MAX_MPP, MIN_MPP, Box, PixelSize
from stainseg_monai.io.icc import table_to_srgb
from stainseg_monai.io.slides.orientation import Orientation

warn_once = lru_cache(logging.getLogger(__name__).warning)

MAX_UNTILED_PIXELS = 400_000_000
MAX_OVERVIEW_PIXELS = 30_000_000


class Slide(ABC):
    """An upright image that is read a box at a time, as sRGB, from any thread.

    Args:
        name: What messages call the image, usually its path.
        width: Its width in level-0 pixels, once upright.
        height: Its height.
        recorded_size: The µm per pixel that the file states, if it does.
        icc_profile: The profile of the stored colours, if there is one.

    Attributes:
        bounds: The whole image.
        scanned: The part of `bounds` that holds the scan.
        orientation: How the stored pixels were turned upright.
        facts: Which scene and focal plane of the file this is, where it has several. They go into the summary.
        tile_size: The width and height of the upright image's stored tiles, if it has any.
    """

    tile_size: tuple[int, int] | None = None

    def __init__(
        self, name: str, width: int, height: int, recorded_size: PixelSize | None, icc_profile: bytes | None = None
    ) -> None:
        self.name = name
        self.facts: dict[str, int | float | str] = {}
        self.bounds = self.scanned = Box(0, 0, width, height)
        self.orientation = Orientation()
        self.recorded_size, self.icc_profile = recorded_size, icc_profile
        self._to_srgb, self._colour_policy = None, "no profile; taken as sRGB"
        if icc_profile:
            try:
                self._to_srgb = table_to_srgb(bytes(icc_profile))
                self._colour_policy = "converted to sRGB by the file's profile" if self._to_srgb else "sRGB profile"
            except StainsegError:
                warn_once(f"{name}: its ICC profile is damaged or not for RGB, so its colours are taken as sRGB")
                self._colour_policy = "unusable profile; taken as sRGB"

    @property
    def colour_policy(self) -> str:
        return self._colour_policy

    @property
    def is_tiled(self) -> bool:
        """Whether a box costs only the tiles under it, and opening the file again costs little."""
        return self.tile_size is not None

    @property
    def downsamples(self) -> list[float]:
        """How many level-0 pixels wide a pixel of each stored level is, finest first."""
        return [1.0, *(max(self.bounds.shape) / max(level.shape) for level in self._reduced_levels())]

    def read(self, box: Box) -> np.ndarray:
        """H×W×3 uint8 pixels of a level-0 box inside `bounds`. The caller must not write to them."""
        return self._in_srgb(self._read(box))

    def read_reduced(self, box: Box, factor: int) -> np.ndarray:
        """A level-0 box at 1/`factor` of its size, rounded up, from the coarsest stored level that is fine enough."""
        # A level's size is rounded, so its downsample is a little off the nominal one.
        level = sum(downsample < 1.05 * factor for downsample in self.downsamples) - 1
        if level:
            whole = self._reduced_levels()[level - 1]
            edges = np.reshape(box, (2, 2)) * np.divide(whole[2:], self.bounds[2:])
            corner = np.minimum(np.rint(edges[0]), np.subtract(whole[2:], 1))
            inside = np.array([corner, np.maximum(np.rint(edges[1]), corner + 1)], int)
            pixels = self._read_level(level, Box(*inside.ravel().tolist()))
        else:
            pixels = self._read(box)
        size = (-(-box.width // factor), -(-box.height // factor))
        return self._in_srgb(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))

    def overview(self) -> np.ndarray | None:
        """The coarsest stored level, if it is small enough to read whole."""
        levels = [self.bounds, *self._reduced_levels()]
        if levels[-1].area > MAX_OVERVIEW_PIXELS:
            return None
        return self._in_srgb(self._read_level(len(levels) - 1, levels[-1]))

    @property
    def qupath_differs(self) -> bool:
        """Whether QuPath's coordinates differ from ours: it crops to the scanned area and ignores the orientation."""
        return any(self.orientation) or any(self.scanned[:2])

    def to_qupath(self, points: np.ndarray) -> np.ndarray:
        """N×2 (x, y) level-0 points, in QuPath's coordinates."""
        return self.orientation.to_stored(points, self.bounds) - np.array(self._qupath_origin(), points.dtype)

    def from_qupath(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `to_qupath`."""
        return self.orientation.to_upright(points + np.array(self._qupath_origin(), points.dtype), self.bounds)

    def _qupath_origin(self) -> tuple[int, int]:
        return self.orientation.stored_box(self.scanned, self.bounds)[:2]

    def _in_srgb(self, stored: np.ndarray) -> np.ndarray:
        return self._to_srgb(stored) if self._to_srgb else stored

    @abstractmethod
    def _read(self, box: Box) -> np.ndarray:
        """The colours as stored."""

    def _reduced_levels(self) -> Sequence[Box]:
        """The bounds of levels 1 and up, each in its own pixels."""
        return ()

    def _read_level(self, level: int, box: Box) -> np.ndarray:
        """The colours as stored, of a box in that level's own pixels."""
        return self._read(box)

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
                warn_once(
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

    def overview(self) -> None:
        """There is none, as the pixels themselves cost nothing to read."""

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


def damaged(name: str, cause: object) -> StainsegError:
    return StainsegError(f"{name}: the file is truncated or damaged ({cause}); copy or export it again")


def needs_extra(name: str, what: str, extra: str) -> StainsegError:
    return StainsegError(f"{name}: reading {what} needs an extra; run `pip install '.[{extra}]'` in the clone")
