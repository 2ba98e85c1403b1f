"""Find patches of tissue on a slide without reading all of it."""

from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.glass import find_glass, white_balanced
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin, is_tissue

_MIN_TISSUE = 0.1
_GLASS_PATCHES, _GLASS_PATCH_SIDE, _GLASS_PIXELS = 48, 256, 24_000


class PatchFinder:
    """Knows a slide's glass, and where its tissue may be, from its overview or else from random patches."""

    def __init__(self, slide: Slide) -> None:
        self._slide, self._overview = slide, slide.overview()
        if self._overview is None:
            boxes = islice(self.candidates(_GLASS_PATCH_SIDE), _GLASS_PATCHES)
            self.glance = np.concatenate([slide.read(box)[::5, ::5].reshape(-1, 3) for box in boxes])
        else:
            self.glance = self._overview.reshape(-1, 3)
        self.glance = self.glance[:: len(self.glance) // _GLASS_PIXELS | 1]
        self.glass = find_glass(self.glance)

    def candidates(self, side: int) -> Iterator[Box]:
        """Boxes of about `side` pixels, in a fixed random order. Those that an overview shows as bare are left out."""
        height, width = self._slide.bounds.shape
        rows, columns = max(1, round(height / side)), max(1, round(width / side))
        order = np.random.default_rng(0).permutation(rows * columns)
        if self._overview is not None:
            fine = cv2.resize(self._overview, (4 * columns, 4 * rows), interpolation=cv2.INTER_AREA)
            is_stained = is_hematoxylin_or_eosin(white_balanced(fine, self.glass.colour))
            order = order[is_stained.reshape(rows, 4, columns, 4).any(axis=(1, 3)).reshape(-1)[order]]
        for row, column in zip(*(index.tolist() for index in np.divmod(order, columns)), strict=True):
            left, right = column * width // columns, (column + 1) * width // columns
            yield Box(left, row * height // rows, right, (row + 1) * height // rows)


def candidate_patches(slide: Slide, side: int) -> Iterator[Box]:
    """Boxes of about `side` pixels that may show tissue, in a fixed random order."""
    return PatchFinder(slide).candidates(side)


def tissue_boxes(slide: Slide, side: int) -> Iterator[Box]:
    """Those of the candidates that are at least a tenth tissue."""
    finder = PatchFinder(slide)
    for box in finder.candidates(side):
        if is_tissue(white_balanced(slide.read(box)[::4, ::4], finder.glass.colour)).mean() >= _MIN_TISSUE:
            yield box
