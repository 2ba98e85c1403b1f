"""Find patches of tissue on a slide without reading all of it."""

from collections.abc import Iterator

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin, is_tissue

_MIN_TISSUE = 0.1


def candidate_patches(slide: Slide, side: int, glass: int = 0) -> Iterator[Box]:
    """Boxes of about `side` pixels that tile the slide, in a fixed random order.

    With an overview, those that it shows to be bare are left out, but for the first `glass` of them.
    """
    height, width = slide.bounds.shape
    rows, columns = max(1, round(height / side)), max(1, round(width / side))
    order = np.random.default_rng(0).permutation(rows * columns)
    if (overview := slide.overview()) is not None:
        fine = cv2.resize(overview, (4 * columns, 4 * rows), interpolation=cv2.INTER_AREA)
        likely = is_hematoxylin_or_eosin(fine).reshape(rows, 4, columns, 4).any(axis=(1, 3)).reshape(-1)[order]
        order = np.concatenate([order[~likely][:glass], order[likely]])
    for row, column in zip(*(index.tolist() for index in np.divmod(order, columns)), strict=True):
        yield Box(
            column * width // columns, row * height // rows, (column + 1) * width // columns, (row + 1) * height // rows
        )


def tissue_boxes(slide: Slide, side: int) -> Iterator[Box]:
    """Those of the candidates that are at least a tenth tissue."""
    return (box for box in candidate_patches(slide, side) if is_tissue(slide.read(box)[::4, ::4]).mean() >= _MIN_TISSUE)
