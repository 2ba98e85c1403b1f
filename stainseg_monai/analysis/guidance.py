"""Show the network a sample of a slide, so that the guided normalizer knows which colours are the nuclei's."""

from collections.abc import Iterator
from itertools import islice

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
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.survey import survey_cells

_PATCH_CELLS, _PATCHES, _MIN_PATCHES = 6, 64, 8  # 64 patches of 48 µm are about half of one tile
_PER_ROW = 8


def describe_guided(
    detector: Detector, slide: Slide | None, sample: ColourSample, pixel_size: PixelSize
) -> Description | None:
    """The guided method's description of `slide`, or of the images that `sample` was pooled from.

    A pooled image that records no pixel size is taken to have `pixel_size`, as is one without a `slide` of its own.
    """
    key = guided.GUIDED, detector.id, pixel_size
    if key not in sample.descriptions:
        if slide and not sample.images:
            parts = [_guide_pixels(detector, slide, sample, pixel_size, _PATCHES)]
        else:
            parts = list(_of_each_image(detector, sample, pixel_size, trusts_files=slide is None))
        sample.descriptions[key] = guided.describe(parts, sample.glass)
    return sample.descriptions[key]


def _of_each_image(
    detector: Detector, sample: ColourSample, pixel_size: PixelSize, trusts_files: bool
) -> Iterator[GuidePixels]:
    patches = max(_MIN_PATCHES, 2 * _PATCHES // len(sample.images))
    for image in sample.images:
        with open_slide(image) as slide:
            own_size = recorded_size(slide) if trusts_files else None
            yield _guide_pixels(detector, slide, sample, own_size or pixel_size, min(patches, _PATCHES))


def _guide_pixels(
    detector: Detector, slide: Slide, sample: ColourSample, pixel_size: PixelSize, patches: int
) -> GuidePixels:
    grid = ModelGrid.over(pixel_size, detector.spec.mpp)
    if grid.cells(slide.bounds).area <= patches * _PATCH_CELLS**2:
        model_rgb = grid.to_model(slide.read(slide.bounds))
    else:
        model_rgb = _mosaic(slide, sample, grid, patches)
    maps = detector.infer(detector.standardization(sample)(model_rgb))
    is_nucleus = maps[detector.spec.channels.index("nucleus")] > 0
    return GuidePixels.of(model_rgb, is_nucleus, survey_cells(model_rgb, sample, pixel_size).kinds, sample.glass)


def _mosaic(slide: Slide, sample: ColourSample, grid: ModelGrid, patches: int) -> np.ndarray:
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
