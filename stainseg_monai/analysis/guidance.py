"""Show the network a sample of a slide, so that the guided normalizer knows which colours are the nuclei's."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.detector import Detector
from stainseg_monai.core.geometry import CELL, Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.io.sources import recorded_size
from stainseg_monai.stain import guided
from stainseg_monai.stain.guided import GuidePixels
from stainseg_monai.stain.methods import Description
from stainseg_monai.stain.patches import tissue_boxes
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.survey import survey_cells

_PATCH_CELLS, _PATCHES, _MIN_PATCHES = 6, 64, 8  # 64 patches of 48 µm are about half of one tile
_PER_ROW = 8


class Guide(NamedTuple):
    """What the network showed of an image's stain.

    Args:
        description: the guided method's anchors, or None if there was no tissue.
        inferred: the network's input and output, if it saw the whole image. Analysis need not run it again.
    """

    description: Description | None
    inferred: tuple[np.ndarray, np.ndarray] | None = None


def guide_of_slide(detector: Detector, slide: Slide, sample: ColourSample, pixel_size: PixelSize) -> Guide:
    """Look at `slide`, or else at the images that `sample` was pooled from, which have the same pixel size."""
    if sample.images:
        return Guide(_describe_pooled(detector, sample, pixel_size, trusts_files=False))
    pixels, inferred = _look(detector, slide, sample, pixel_size, _PATCHES)
    return Guide(guided.describe([pixels], sample.glass), inferred)


def describe_reference(detector: Detector, reference: Reference, pixel_size: PixelSize) -> Description:
    """The reference's anchors. An image of it that records no pixel size is taken to have the slide's."""
    seen = reference.sample and _describe_pooled(detector, reference.sample, pixel_size, trusts_files=True)
    return seen if seen and seen["trust"] == 1 else reference.guided_description


def measured_reference(reference: Reference, mpp: float) -> Reference:
    """The reference with its guided anchors measured by the default model, so that they are saved with it.

    `mpp` is the pixel size of those of its images that record none.
    """
    if not reference.sample:
        return reference
    anchors = describe_reference(Detector(), reference, PixelSize.stated(mpp))
    return Reference({**reference.descriptions, guided.GUIDED: anchors})


def _describe_pooled(
    detector: Detector, sample: ColourSample, pixel_size: PixelSize, trusts_files: bool
) -> Description | None:
    key = guided.GUIDED, detector.id, ModelGrid.over(pixel_size, detector.spec.mpp)
    if key not in sample.descriptions:
        parts, patches = [], min(max(2 * _PATCHES // len(sample.images), _MIN_PATCHES), _PATCHES)
        for image in sample.images:
            with open_slide(image) as slide:
                own_size = recorded_size(slide) if trusts_files else None
                parts.append(_look(detector, slide, sample, own_size or pixel_size, patches)[0])
        sample.descriptions[key] = guided.describe(parts, sample.glass)
    return sample.descriptions[key]


def _look(
    detector: Detector, slide: Slide, sample: ColourSample, pixel_size: PixelSize, patches: int
) -> tuple[GuidePixels, tuple[np.ndarray, np.ndarray] | None]:
    grid = ModelGrid.over(pixel_size, detector.spec.mpp)
    is_whole = grid.cells(slide.bounds).area <= patches * _PATCH_CELLS**2
    model_rgb = grid.to_model(slide.read(slide.bounds)) if is_whole else tissue_mosaic(slide, sample, grid, patches)
    maps = detector.infer(seen := detector.standardization(sample)(model_rgb))
    is_nucleus = maps[detector.spec.channels.index("nucleus")] > 0
    pixels = GuidePixels.of(model_rgb, is_nucleus, survey_cells(model_rgb, sample, pixel_size).kinds, sample.glass)
    return pixels, (seen, maps) if is_whole else None


def tissue_mosaic(slide: Slide, sample: ColourSample, grid: ModelGrid, patches: int) -> np.ndarray:
    """Patches of tissue side by side on the network's grid, with glass where there are too few."""
    side, width, height = _PATCH_CELLS * CELL, _PATCH_CELLS * grid.x, _PATCH_CELLS * grid.y
    boxes = list(islice(sample.boxes or tissue_boxes(slide, max(width, height)), patches))
    mosaic = np.full((-(-max(len(boxes), 1) // _PER_ROW) * side, _PER_ROW * side, 3), sample.glass, np.uint8)
    for number, box in enumerate(boxes):
        left, top = (box.left + box.right - width) // 2, (box.top + box.bottom - height) // 2
        patch = grid.to_model(slide.read(Box(left, top, left + width, top + height).clip(slide.bounds)))
        row, column = divmod(number, _PER_ROW)
        mosaic[row * side :, column * side :][: patch.shape[0], : patch.shape[1]] = patch
    return mosaic
