"""Find patches of tissue on a slide without reading all of it."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box
from stainseg_monai.core.parallel import map_in_order
from stainseg_monai.io.slides.levels import CACHED_PIXELS
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.cells import every_nth, halved, planar
from stainseg_monai.stain.glass import find_glass, white_balanced
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin, is_tissue

_MIN_TISSUE = 0.1
_GLASS_PATCHES, _GLASS_PIXELS = 48, 24_000
_PATCH, _PATCHES_LIKE_TILES = 256, range(200, 321)
_SAMPLES_PER_SIDE = 4


class PatchFinder:
    """Knows a slide's glass, and where its tissue may be, from its overview or else from random patches.

    Args:
        slide: the open image.
        uses_overview: whether to read the overview, if the slide has one.
        workers: how many patches to read at once.
    """

    def __init__(self, slide: Slide, uses_overview: bool = True, workers: int = 1) -> None:
        self._slide, self._overview = slide, slide.overview() if uses_overview else None
        if self._overview is None:
            boxes = islice(self.small_candidates(), _GLASS_PATCHES)
            glances = map_in_order(lambda box: every_nth(slide.read(box), 5).reshape(-1, 3), boxes, workers)
            pixels = np.concatenate(list(glances))
        else:
            pixels = self._overview.reshape(-1, 3)
        self.glance = np.ascontiguousarray(pixels[:: len(pixels) // _GLASS_PIXELS | 1])
        self.glass = find_glass(self.glance)

    def candidates(self, side: int) -> Iterator[Box]:
        """Boxes of about `side` pixels, in a fixed random order. Those that an overview shows as bare are left out."""
        height, width = self._slide.bounds.shape
        return self._shuffled(*(Fraction(length, max(1, round(length / side))) for length in (width, height)))

    def small_candidates(self) -> Iterator[Box]:
        """The same for about 256 pixels. On a large slide, each box lies in one stored tile rather than in four."""
        sides = (self._slide.bounds.area > CACHED_PIXELS and self._slide.tile_size) or (_PATCH, _PATCH)
        return self._shuffled(*(Fraction(side if side in _PATCHES_LIKE_TILES else _PATCH) for side in sides))

    def _shuffled(self, across: Fraction, down: Fraction) -> Iterator[Box]:
        bounds = self._slide.bounds
        columns, rows = math.ceil(bounds.width / across), math.ceil(bounds.height / down)
        order = np.random.default_rng(0).permutation(rows * columns)
        if self._overview is not None:
            size = (
                math.ceil(_SAMPLES_PER_SIDE * bounds.width / across),
                math.ceil(_SAMPLES_PER_SIDE * bounds.height / down),
            )
            is_stained = np.zeros((_SAMPLES_PER_SIDE * rows, _SAMPLES_PER_SIDE * columns), bool)
            balanced = white_balanced(_resized(self._overview, size), self.glass.colour)
            is_stained[: size[1], : size[0]] = is_hematoxylin_or_eosin(planar(balanced))
            order = order[is_stained.reshape(rows, -1, columns, _SAMPLES_PER_SIDE).any(axis=(1, 3)).ravel()[order]]
        for row, column in zip(*(index.tolist() for index in np.divmod(order, columns)), strict=True):
            yield Box(*map(int, (column * across, row * down, (column + 1) * across, (row + 1) * down))).clip(bounds)


def _resized(rgb: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    while rgb.shape[1] >= 4 * size[0] and rgb.shape[0] >= 4 * size[1]:
        rgb = halved(rgb[: rgb.shape[0] // 2 * 2, : rgb.shape[1] // 2 * 2])
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def is_overview_cheap(slide: Slide) -> bool:
    """Whether the overview costs little beside the slide, or no more than the patches that could stand in for it."""
    downsample = slide.downsamples[-1]
    return downsample > 3 or slide.bounds.area / downsample**2 <= _GLASS_PATCHES * _PATCH**2


def candidate_patches(slide: Slide, side: int) -> Iterator[Box]:
    """Boxes of about `side` pixels that may show tissue, in a fixed random order."""
    return PatchFinder(slide).candidates(side)


def tissue_boxes(slide: Slide, side: int) -> Iterator[Box]:
    """Those of the candidates that are at least a tenth tissue."""
    finder = PatchFinder(slide)
    for box in finder.candidates(side):
        if is_tissue(white_balanced(every_nth(slide.read(box), 4), finder.glass.colour)).mean() >= _MIN_TISSUE:
            yield box
