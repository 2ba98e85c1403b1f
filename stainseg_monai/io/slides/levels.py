"""One resolution of one focal plane, read a tile at a time, and what can be learnt from a few patches of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.pixels import exposed_values, to_eight_bits, unused_bits

CACHED_PIXELS, _CACHED_ROWS = 14_000_000, 4700
_PATCH = 256
_PATCHES_WANTED, _PATCHES_TRIED = 24, 600
_MIN_CONTRAST = 6  # the standard deviation of the green channel, which bare glass stays under
_SAME_FIELD_CORRELATION = 0.6


class TiledLevel(ABC):
    """Pixels that are stored as a grid of tiles or strips. Absent tiles read as white.

    Args:
        bounds: The level's extent, in its own pixels.
        tile_size: The width and height of a stored tile.
    """

    unused_bits = 0  # of 16-bit samples

    def __init__(self, bounds: Box, tile_size: tuple[int, int]) -> None:
        self.bounds, self.tile_size = bounds, tile_size
        width, height = tile_size
        # Neighbouring windows share their edge tiles, and a whole row of windows shares its strips.
        cached = _CACHED_ROWS // height if width >= bounds.width else CACHED_PIXELS // (width * height)
        self._cached_tile = lru_cache(cached + 1)(self._read_tile)

    def read(self, box: Box) -> np.ndarray:
        """H×W×3 uint8 pixels of a box inside `bounds`, from any thread."""
        rgb = np.empty((*box.shape, 3), np.uint8)
        width, height = self.tile_size
        for tile in box.cells(width, height):
            part, pixels = tile.clip(box), self._cached_tile(tile.left // width, tile.top // height)
            rgb[part.within(box)] = 255 if pixels is None else pixels[part.within(tile)]
        return rgb

    def measure_unused_bits(self) -> int:
        """For 16-bit samples, from tiles all over the level."""
        width, height = self.tile_size
        tiles = (self._samples(box.left // width, box.top // height) for box in _scattered(self.bounds, width, height))
        exposed = (exposed_values(samples) for samples in tiles if samples is not None)
        return unused_bits(islice(filter(len, exposed), _PATCHES_WANTED))

    def release(self) -> None:
        """Forget the cached tiles."""
        self._cached_tile.cache_clear()

    @abstractmethod
    def _samples(self, column: int, row: int) -> np.ndarray | None:
        """A tile's H×W×S samples, with red, green and blue first, or None if it is absent."""

    def _opaque(self, samples: np.ndarray) -> np.ndarray:
        return samples[..., :3]

    def _read_tile(self, column: int, row: int) -> np.ndarray | None:
        if (samples := self._samples(column, row)) is None:
            return None
        return self._opaque(to_eight_bits(samples, self.unused_bits) if samples.itemsize == 2 else samples)


def sharpest(planes: Sequence[TiledLevel]) -> int:
    """The index of the focal plane with the most fine detail, on the same patches of tissue in each."""
    if len(planes) == 1:
        return 0
    middle = len(planes) // 2
    patches, detail = _patches_with_contrast(planes[middle], _PATCH), []
    for plane in planes:
        # The smoothing keeps the camera's noise from passing for detail.
        smooth = (cv2.GaussianBlur(_green(plane, box), (0, 0), 1) for box in patches)
        detail.append(sum(float(np.square(cv2.Laplacian(green, cv2.CV_32F)).sum()) for green in smooth))
        plane.release()
    return int(np.argmax(detail)) if patches else middle


def show_same_field(fine: TiledLevel, coarse: TiledLevel, factor: float = 1) -> bool:
    """Whether two images show the same tissue from the same corner, the first `factor` times as large."""
    correlations = []
    for box in _patches_with_contrast(coarse, _PATCH // 2)[:6]:
        enlarged = Box(*(round(edge * factor) for edge in box)).clip(fine.bounds)
        if enlarged.area:
            pair = (_green(fine, enlarged), _green(coarse, box))
            first, second = (cv2.resize(green, (16, 16), interpolation=cv2.INTER_AREA) for green in pair)
            correlations.append(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).item())
    return bool(correlations) and bool(np.median(correlations) > _SAME_FIELD_CORRELATION)


def _green(level: TiledLevel, box: Box) -> np.ndarray:
    """The channel in which both stains absorb most."""
    return level.read(box)[..., 1].astype(np.float32)


def _patches_with_contrast(level: TiledLevel, side: int) -> list[Box]:
    boxes = (box for box in _scattered(level.bounds, side, side) if _green(level, box).std() > _MIN_CONTRAST)
    return list(islice(boxes, _PATCHES_WANTED))


def _scattered(bounds: Box, width: int, height: int) -> Iterator[Box]:
    """Cells of a grid, in a fixed random order."""
    columns, rows = -(-bounds.width // width), -(-bounds.height // height)
    for index in np.random.default_rng(0).choice(columns * rows, min(columns * rows, _PATCHES_TRIED), replace=False):
        top, left = int(index // columns * height), int(index % columns * width)
        yield Box(left, top, left + width, top + height).clip(bounds)
