"""Run a generator over a slide at the generator's spacing, and apply its change at the slide's."""

from functools import cache

import cv2
import numpy as np

from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.tiling import with_halo
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import away_from_glass, tissue_cells


def _change(generated: np.ndarray, model_rgb: np.ndarray) -> np.ndarray:
    """The H×W×3 change in grey levels, given a network's 3×H×W red, green and blue."""
    return cv2.subtract(cv2.merge([plane.clip(0, 1) * 255 for plane in generated]), model_rgb, dtype=cv2.CV_32F)


def _changed(rgb: np.ndarray, change: np.ndarray, grid: ModelGrid) -> np.ndarray:
    """The change is resampled, not the picture, so that detail finer than the generator's stays."""
    return cv2.add(rgb, grid.to_image(change)[: rgb.shape[0], : rgb.shape[1]], dtype=cv2.CV_8U)


def restained_tissue(
    rgb: np.ndarray, model_rgb: np.ndarray, generated: np.ndarray, glass: np.ndarray, grid: ModelGrid
) -> np.ndarray:
    """`rgb` with the change that a teacher or student made to `model_rgb`. Glass is left as it is."""
    near_tissue = cv2.dilate(tissue_cells(model_rgb, glass).astype(np.float32), np.ones((3, 3), np.uint8))
    weight_by_level = away_from_glass(to_density(np.arange(256)[:, None, None], glass)).astype(np.float32)
    red, green, blue = cv2.split(cv2.LUT(model_rgb, weight_by_level))
    weight = cv2.max(cv2.max(red, green), blue) * cv2.resize(near_tissue, model_rgb.shape[1::-1])
    return _changed(rgb, _change(generated, model_rgb) * weight[..., None], grid)


@cache
def _taper(side: int) -> np.ndarray:
    """Falls towards a window's edges, where the generator lacks context, and sums to one at half overlap."""
    ramp = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side) ** 2
    return np.repeat(np.outer(ramp, ramp)[..., None], 3, axis=2)


class Restainer:
    """Restains any box of one slide. A pixel's colour does not depend on the box that it is asked for in."""

    def __init__(self, generator: Model, slide: Slide, pixel_size: PixelSize, sample: ColourSample) -> None:
        self._generator, self._slide, self._glass = generator, slide, sample.glass
        self._grid = ModelGrid.over(pixel_size, generator.spec.mpp)
        self._window_px = generator.spec.averaged_window_px
        self._change_of_glass = np.zeros(3, np.float32)
        if self._window_px and not sample.is_blank:
            bare = np.full((4 * CELL, 4 * CELL, 3), np.rint(sample.glass), np.uint8)
            self._change_of_glass = _change(self._generate(bare), bare)[CELL:-CELL, CELL:-CELL].mean(axis=(0, 1))

    def __call__(self, box: Box) -> np.ndarray:
        outer = self._with_context(box).clip(self._slide.bounds)
        rgb = self._slide.read(outer)
        model_rgb = self._grid.to_model(rgb)
        if self._window_px:
            rgb = _changed(rgb, self._averaged_change(model_rgb), self._grid)
        elif tissue_cells(model_rgb, self._glass).any():
            rgb = restained_tissue(rgb, model_rgb, self._generate(model_rgb), self._glass, self._grid)
        return np.ascontiguousarray(rgb[box.within(outer)])

    def _generate(self, model_rgb: np.ndarray) -> np.ndarray:
        return self._generator.infer(model_rgb)[self._generator.spec.colour_channels]

    def _with_context(self, box: Box) -> Box:
        if not self._window_px:
            return with_halo(box, self._grid, self._generator.spec)
        stride = [self._window_px // 2 // CELL * side for side in self._grid]
        return box.snap(*stride).grow(*stride)

    def _averaged_change(self, model_rgb: np.ndarray) -> np.ndarray:
        """Windows overlap by half, and are cut short at the slide's far edges."""
        side, bounds = self._window_px, Box(0, 0, *model_rgb.shape[1::-1])
        tissue = tissue_cells(model_rgb, self._glass)
        total, weights = np.zeros((2, *model_rgb.shape), np.float32)
        for top in range(0, max(1, bounds.height - side // 2), side // 2):
            for left in range(0, max(1, bounds.width - side // 2), side // 2):
                window = Box(left, top, left + side, top + side).clip(bounds)
                part, taper = window.within(bounds), _taper(side)[: window.height, : window.width]
                is_bare = not tissue[*(slice(span.start // CELL, span.stop // CELL) for span in part)].any()
                seen = model_rgb[part]
                total[part] += taper * (self._change_of_glass if is_bare else _change(self._generate(seen), seen))
                weights[part] += taper
        return total / weights
