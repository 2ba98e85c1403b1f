"""From a network's maps to separate nuclei."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.outlines import trace
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND, OFFSET_UNIT, OFFSET_X, OFFSET_Y


def _logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


@cache
def _disc(radius: float) -> list[tuple[int, ...]]:
    """The steps that stay within `radius`, the longest first."""
    steps = product(range(-int(radius), int(radius) + 1), repeat=2)
    return sorted((step for step in steps if math.hypot(*step) <= radius), key=lambda step: -math.hypot(*step))


@dataclass(frozen=True)
class Decoder:
    """Peaks of the centre map are seeds; each foreground pixel joins the seed nearest to where it points.

    The thresholds travel with the weights, in the bundle's metadata.
    """

    foreground: float = 0.5
    centre: float = 0.2
    seed_radius_px: int = 2
    reach_px: float = 6.0
    min_area_um2: float = 3.0

    def __call__(
        self,
        maps: np.ndarray,
        tissue: np.ndarray,
        grid: ModelGrid,
        pixel_size: PixelSize,
        window: Box,
        core: Box | None = None,
        is_inked: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> Nuclei:
        """The nuclei of `window` whose seed lies on tissue and in `core`, in the image's coordinates.

        `maps` is the network's C×H×W output for the window; `tissue` has a flag for each cell of the grid.
        `is_inked` tells, for rows and columns of the maps, which seeds lie in ink.
        """
        seed_y, seed_x = self._seeds(maps, tissue)
        core = core or window
        # Seeds in the mirrored margin belong to the image's last pixels.
        x = np.minimum((2 * seed_x + 1) * grid.x // (2 * CELL) + window.left, window.right - 1)
        y = np.minimum((2 * seed_y + 1) * grid.y // (2 * CELL) + window.top, window.bottom - 1)
        owned = (x >= core.left) & (x < core.right) & (y >= core.top) & (y < core.bottom)
        if is_inked:
            owned &= ~is_inked(seed_y, seed_x)
        if not owned.any():
            return Nuclei.none()

        coarse = self._assign(maps, seed_y, seed_x, owned)
        inside = slice(window.height), slice(window.width)
        is_nucleus = grid.to_image(maps[FOREGROUND])[inside] > _logit(self.foreground)
        bordered = np.zeros((window.height + 2, window.width + 2), coarse.dtype)
        np.multiply(grid.to_image(coarse, cv2.INTER_NEAREST_EXACT)[inside], is_nucleus, out=bordered[1:-1, 1:-1])
        nuclei, ids = trace(bordered, self.min_area_um2 / pixel_size.area)
        confidence = 1 / (1 + np.exp(-maps[CENTRE, seed_y[ids - 1], seed_x[ids - 1]].astype(np.float64)))
        return replace(nuclei, confidence=confidence).shifted(window.left, window.top)

    def _seeds(self, maps: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heat = cv2.GaussianBlur(maps[CENTRE], (3, 3), 0)
        side = 2 * self.seed_radius_px + 1
        highest = cv2.dilate(heat, np.ones((side, side), np.uint8))
        y, x = np.divmod(np.flatnonzero((heat == highest) & (heat > _logit(self.centre))), heat.shape[1])
        near_tissue = cv2.dilate(tissue.astype(np.uint8), np.ones((3, 3), np.uint8))[y // CELL, x // CELL] > 0
        return y[near_tissue], x[near_tissue]

    def _assign(self, maps: np.ndarray, seed_y: np.ndarray, seed_x: np.ndarray, owned: np.ndarray) -> np.ndarray:
        """Seed numbers, from 1, on the network's grid; 0 where the seed is out of reach or not owned."""
        height, width = maps.shape[1:]
        reach = int(self.reach_px)
        stride = width + 2 * reach
        numbers = (np.arange(1, len(owned) + 1) * owned).astype(np.uint16 if len(owned) < 2**16 else np.float32)
        # Each seed stamps a disc, all from the rim inwards, so that a place keeps the number of its nearest.
        nearest, centres = (
            np.zeros((height + 2 * reach) * stride, numbers.dtype),
            (seed_y + reach) * stride + seed_x + reach,
        )
        for down, right in _disc(self.reach_px):
            nearest[centres + (down * stride + right)] = numbers

        # One pixel more than the foreground, as its edge moves when it is resampled.
        candidates = (maps[FOREGROUND] > _logit(self.foreground)).view(np.uint8)
        pixel = np.flatnonzero(cv2.dilate(candidates, np.ones((3, 3), np.uint8)).view(bool))
        y, x = np.divmod(pixel, width)
        x += np.rint(maps[OFFSET_X].reshape(-1)[pixel] * OFFSET_UNIT).astype(np.intp)
        y += np.rint(maps[OFFSET_Y].reshape(-1)[pixel] * OFFSET_UNIT).astype(np.intp)
        assigned = np.zeros(height * width, numbers.dtype)
        assigned[pixel] = nearest[(y.clip(0, height - 1) + reach) * stride + x.clip(0, width - 1) + reach]
        return assigned.reshape(height, width)
