"""The patches of a bag's part, as a normalizer leaves them, and the regions that they lie in."""

from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.normalized_patches import normalized_patches
from stainseg_monai.io.sources import Source
from stainseg_monai.mil.bags import images_of
from stainseg_monai.stain.patches import tissue_boxes
from stainseg_monai.stain.sampling import ColourSample

_REGION_SIDE = 4  # in patches


def pictures_of(part: Source, analyzer: Analyzer, mpp: float, side_px: int, most: int) -> Iterator[np.ndarray]:
    """Up to `most` H×W×3 uint8 patches of tissue, of about `side_px` at `mpp`, always in the same order.

    A folder's patches come from one slide, so they share one fit of the stain.
    """
    images = images_of(part)
    sample = ColourSample.of_images([source.image for source in images]) if len(images) > 1 else None
    pairs = (
        pair for image in images for pair in normalized_patches(analyzer, image, None, side_px * mpp, most, sample)
    )
    for pair in islice(pairs, most):
        # Sides come in steps of 16, so that a slide's patches, which differ by a pixel, stack.
        sides = zip(pair.after.shape[1::-1], pair.pixel_size, strict=True)
        size = [max(32, 16 * round(pixels * microns / mpp / 16)) for pixels, microns in sides]
        yield cv2.resize(pair.after, size, interpolation=cv2.INTER_AREA)


def regions_of(part: Source, mpp: float, side_px: int, most: int) -> np.ndarray:
    """For each of `pictures_of`, the number of its square of 4×4 patches; -1 for an image that is only one patch."""
    numbers: dict[tuple[int, ...], int] = {}
    regions: list[int] = []
    for index, image in enumerate(images_of(part)):
        with image.open() as slide:
            side = round(side_px * mpp / image.pixel_size(slide).mean)
            for box in islice(tissue_boxes(slide, side), most - len(regions)):
                centre = np.array([box.left + box.right, box.top + box.bottom]) // 2
                square = (index, *(centre // (_REGION_SIDE * side)).tolist())
                regions.append(-1 if box == slide.bounds else numbers.setdefault(square, len(numbers)))
    return np.array(regions, np.int32)


def joined_regions(parts: list[np.ndarray]) -> np.ndarray:
    """One numbering for a whole bag. Patches that have no place form regions of four, in the order of listing."""
    joined, first = [], 0
    for regions in parts:
        joined.append(np.where(regions < 0, -1, regions + first))
        first += regions.max(initial=-1) + 1
    numbers = np.concatenate(joined)
    numbers[numbers < 0] = first + np.arange((numbers < 0).sum()) // _REGION_SIDE
    return numbers
