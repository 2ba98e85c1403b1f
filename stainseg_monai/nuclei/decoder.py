"""From a network's maps to separate nuclei."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.core.model_spec import ModelSpec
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
class Placement:
    """Where a network's maps lie in an image, and where in them nuclei may be.

    Args:
        grid: the network's grid over the image.
        pixel_size: the image's µm per pixel.
        window: the box of the image that the maps cover. It starts on a corner of the grid's cells.
        tissue: a flag for each cell of the window. A seed must lie in or beside a flagged cell.
        interior: only nuclei whose seed lies in this box are kept; by default the whole window.
        rejects: takes the rows and columns of seeds in the maps, and flags those to drop, such as seeds in ink.
    """

    grid: ModelGrid
    pixel_size: PixelSize
    window: Box
    tissue: np.ndarray
    interior: Box | None = None
    rejects: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Decoder:
    """Peaks of the centre map are seeds, and each foreground pixel joins the seed nearest to where it points.

    The thresholds travel with the weights, in the bundle's metadata. Lengths are in the network's pixels.

    Args:
        foreground: the probability above which a pixel belongs to a nucleus.
        centre: the probability above which a peak is a seed.
        seed_radius_px: a seed is the highest point within this distance.
        reach_px: a pixel joins no seed that is further than this from where it points.
        min_area_um2: smaller nuclei are dropped.
        type_channels: the channels of the maps that hold the types' logits.
    """

    foreground: float = 0.5
    centre: float = 0.2
    seed_radius_px: int = 2
    reach_px: float = 6.0
    min_area_um2: float = 3.0
    type_channels: Sequence[int] = ()

    @classmethod
    def from_spec(cls, spec: ModelSpec, **thresholds: Any) -> "Decoder":
        """The model's own decoder, with any `thresholds` in place of its own."""
        return cls(**{**spec.thresholds, **thresholds}, type_channels=spec.type_channels)

    def decode(self, maps: np.ndarray, placement: Placement) -> Nuclei:
        """The nuclei in a network's C×H×W float32 output, in the image's coordinates."""
        grid, window, interior = placement.grid, placement.window, placement.interior or placement.window
        seed_y, seed_x = self._seeds(maps, placement.tissue)
        # Seeds in the mirrored margin belong to the image's last pixels.
        x = np.minimum((2 * seed_x + 1) * grid.x // (2 * CELL) + window.left, window.right - 1)
        y = np.minimum((2 * seed_y + 1) * grid.y // (2 * CELL) + window.top, window.bottom - 1)
        owned = (x >= interior.left) & (x < interior.right) & (y >= interior.top) & (y < interior.bottom)
        if placement.rejects:
            owned &= ~placement.rejects(seed_y, seed_x)
        if not owned.any():
            return Nuclei.none()

        coarse = self._assign(maps, seed_y, seed_x, owned)
        inside = slice(window.height), slice(window.width)
        is_nucleus = grid.to_image(maps[FOREGROUND])[inside] > _logit(self.foreground)
        bordered = np.zeros((window.height + 2, window.width + 2), coarse.dtype)
        np.multiply(grid.labels_to_image(coarse)[inside], is_nucleus, out=bordered[1:-1, 1:-1])
        nuclei, numbers = trace(bordered, self.min_area_um2 / placement.pixel_size.area)
        seeds = (seed_y * maps.shape[2] + seed_x)[numbers - 1]
        logits = maps[CENTRE].take(seeds).astype(np.float64)
        nuclei = nuclei.with_attributes(confidence=1 / (1 + np.exp(-logits)))
        if len(self.type_channels) and len(nuclei):
            shares = self._type_probabilities(maps, coarse, seeds, numbers)
            nuclei = nuclei.with_attributes(type=shares.argmax(axis=0), type_confidence=shares.max(axis=0))
        return nuclei.shifted(window.left, window.top)

    def _type_probabilities(
        self, maps: np.ndarray, coarse: np.ndarray, seeds: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """Types × nuclei: each type's mean probability over the nuclei whose numbers in `coarse` are `wanted`.

        Types are predicted at a quarter of the maps' size, so every second row and column is enough. Each seed, given
        as a flat index, counts for next to nothing, and so decides only for a sliver that lies between those.
        """
        numbers = coarse[::2, ::2] * (maps[FOREGROUND, ::2, ::2] > _logit(self.foreground))
        y, x = np.divmod(sampled := np.flatnonzero(numbers), numbers.shape[1])
        pixel = np.concatenate([2 * (y * maps.shape[2] + x), seeds])
        owner = np.concatenate([numbers.take(sampled).astype(np.intp), wanted])
        logits = np.stack([maps[channel].take(pixel) for channel in self.type_channels])
        odds = np.exp(logits - logits.max(axis=0))
        odds /= odds.sum(axis=0)
        odds[:, len(sampled) :] *= 1e-6
        totals = np.stack([np.bincount(owner, one_type)[wanted] for one_type in odds])
        return totals / totals.sum(axis=0)

    def _seeds(self, maps: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heat = cv2.GaussianBlur(maps[CENTRE], (3, 3), 0)
        side = 2 * self.seed_radius_px + 1
        highest = cv2.dilate(heat, np.ones((side, side), np.uint8))
        y, x = np.divmod(np.flatnonzero((heat == highest) & (heat > _logit(self.centre))), heat.shape[1])
        near_tissue = cv2.dilate(tissue.astype(np.uint8), np.ones((3, 3), np.uint8))[y // CELL, x // CELL] > 0
        return y[near_tissue], x[near_tissue]

    def _assign(self, maps: np.ndarray, seed_y: np.ndarray, seed_x: np.ndarray, owned: np.ndarray) -> np.ndarray:
        """Each pixel's seed, numbered from 1, on the network's grid; 0 where it is out of reach or not owned."""
        height, width = maps.shape[1:]
        reach = int(self.reach_px)
        stride = width + 2 * reach
        numbers = (np.arange(1, len(owned) + 1) * owned).astype(np.uint16 if len(owned) < 2**16 else np.float32)
        # All seeds stamp their discs together, from the rim inwards, so that each place keeps its nearest seed.
        nearest = np.zeros((height + 2 * reach) * stride, numbers.dtype)
        centres = (seed_y + reach) * stride + seed_x + reach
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
