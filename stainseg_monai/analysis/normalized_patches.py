"""Patches of tissue from all over an image, as they are and as a normalizer leaves them."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.sources import Source
from stainseg_monai.stain.patches import tissue_boxes
from stainseg_monai.stain.sampling import ColourSample


class PatchPair(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    pixel_size: PixelSize


def normalized_patches(
    analyzer: Analyzer,
    image: Source,
    mpp: float | None,
    microns: float,
    count: int,
    sample: ColourSample | None = None,
) -> Iterator[PatchPair]:
    """The normalizer is fitted to the whole image, as in a run, or to a `sample` from a larger whole."""
    with image.open() as slide:
        analysis = analyzer.prepare(slide, image.with_options(mpp).pixel_size(slide), sample)
        for box in islice(tissue_boxes(slide, round(microns / analysis.pixel_size.mean)), count):
            yield PatchPair(slide.read(box), analysis.normalized(box), analysis.pixel_size)
