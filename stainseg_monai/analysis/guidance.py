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
from stainseg_monai.stain.standardization import PixelMap
from stainseg_monai.stain.survey import Survey, survey_cells

# Patches of 32 µm give the anchors of whole images to within 0.4 CIELAB, and 64 of them are a quarter of one tile.
_PATCH_CELLS, _PATCHES, _MIN_PATCHES = 4, 64, 8
_WHOLE_CELLS_PER_PATCH = 36  # a somewhat larger image is still seen whole, as its analysis can reuse that pass
_PER_ROW = 8


class WholeImage(NamedTuple):
    """The guide's pass over the whole of a small image, which its analysis need not repeat."""

    network_input: np.ndarray
    maps: np.ndarray
    model_rgb: np.ndarray
    survey: Survey
    standardize: PixelMap


class Guide(NamedTuple):
    """What the network showed of an image's stain.

    Args:
        description: the guided method's anchors, or None if there was no tissue.
        whole: the pass itself, if the network saw the whole image.
    """

    description: Description | None
    whole: WholeImage | None = None


def is_seen_whole(bounds: Box, grid: ModelGrid, patches: int = _PATCHES) -> bool:
    """Whether an image is small enough for the network to see all of it, in place of so many patches."""
    return grid.cells(bounds).area <= patches * _WHOLE_CELLS_PER_PATCH


def guide_of_slide(detector: Detector, slide: Slide, sample: ColourSample, pixel_size: PixelSize) -> Guide:
    """Look at `slide`, or else at the images that `sample` was pooled from, which have the same pixel size."""
    if sample.images:
        return Guide(_describe_pooled(detector, sample, pixel_size, trusts_files=False))
    pixels, whole = _look(detector, slide, sample, pixel_size, _PATCHES)
    return Guide(guided.describe([pixels], sample.glass), whole)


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
) -> tuple[GuidePixels, WholeImage | None]:
    grid = ModelGrid.over(pixel_size, detector.spec.mpp)
    if is_whole := is_seen_whole(slide.bounds, grid, patches):
        model_rgb = grid.to_model(slide.read(slide.bounds))
    else:
        model_rgb = tissue_mosaic(slide, sample, grid, patches, _PATCH_CELLS)
    standardize, survey = detector.standardization(sample), survey_cells(model_rgb, sample, pixel_size)
    maps = detector.infer(network_input := standardize(model_rgb))
    pixels = GuidePixels.of(model_rgb, maps[detector.spec.channels.index("nucleus")] > 0, survey.kinds, sample.glass)
    return pixels, WholeImage(network_input, maps, model_rgb, survey, standardize) if is_whole else None


def tissue_mosaic(slide: Slide, sample: ColourSample, grid: ModelGrid, patches: int, cells: int) -> np.ndarray:
    """Patches of tissue, each `cells` wide, side by side on the network's grid. Glass fills up the last row."""
    side, width, height = cells * CELL, cells * grid.x, cells * grid.y
    boxes = list(islice(sample.boxes or tissue_boxes(slide, max(width, height)), patches))
    mosaic = np.empty((-(-max(len(boxes), 1) // _PER_ROW) * side, _PER_ROW * side, 3), np.uint8)
    mosaic[:] = np.full(mosaic.shape[1:], sample.glass, np.uint8)
    for number, box in enumerate(boxes):
        left, top = (box.left + box.right - width) // 2, (box.top + box.bottom - height) // 2
        patch = grid.to_model(slide.read(Box(left, top, left + width, top + height).clip(slide.bounds)))
        row, column = divmod(number, _PER_ROW)
        mosaic[row * side :, column * side :][: patch.shape[0], : patch.shape[1]] = patch
    return mosaic
