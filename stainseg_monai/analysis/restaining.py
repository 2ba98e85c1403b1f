"""Run a generator over a slide at the generator's spacing, and apply its change at the slide's."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.tiling import with_halo
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.tissue import away_from_glass, tissue_cells

_MARGIN_CELLS = 2  # of glass around tissue, on which the generator also runs
_FORMER_WINDOW_PX = 256


def _as_picture(generated: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """H×W×3 uint8, from a network's red, green and blue planes."""
    return cv2.merge([cv2.addWeighted(plane, 255, plane, 0, 0, dtype=cv2.CV_8U) for plane in generated])


def generated_colours(generator: Model, model_rgb: np.ndarray) -> np.ndarray:
    """The generator's H×W×3 uint8 picture of pixels on its grid."""
    output = generator.infer(model_rgb)
    return _as_picture([output[channel] for channel in generator.spec.colour_channels])


def _change(colours: np.ndarray, model_rgb: np.ndarray) -> np.ndarray:
    return cv2.subtract(colours, model_rgb, dtype=cv2.CV_32F)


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
    return _changed(rgb, _change(_as_picture(generated), model_rgb) * weight[..., None], grid)


@cache
def _taper(side: int) -> np.ndarray:
    """Falls towards a window's edges, where the generator lacks context, and sums to one at half overlap."""
    ramp = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side) ** 2
    return np.repeat(np.outer(ramp, ramp)[..., None], 3, axis=2)


def _averaged_window_px(generator: Model) -> int:
    """Releases before 0.4.0 averaged by default, which gives the colours of one pass at four times the cost."""
    side = generator.spec.averaged_window_px
    return 0 if side == _FORMER_WINDOW_PX and "source_stain" not in generator.bundle.settings else side


class Restainer:
    """Restains any box of one slide. A pixel's colour does not depend on the box that it is asked for in.

    Args:
        generator: the network.
        slide: the open image.
        pixel_size: its µm per pixel.
        glass: the RGB colour of its glass.
        to_source: takes its pixels to the stain that the generator learnt from, unless they are in it already.
    """

    def __init__(
        self, generator: Model, slide: Slide, pixel_size: PixelSize, glass: np.ndarray, to_source: ColourMap | None
    ) -> None:
        self._generator, self._slide, self._to_source = generator, slide, to_source
        self._grid = ModelGrid.over(pixel_size, generator.spec.mpp)
        self._window_px = _averaged_window_px(generator)
        bare = self._in_source_stain(np.full((4 * CELL, 4 * CELL, 3), np.rint(glass), np.uint8))
        self._glass = bare[0, 0].astype(np.float64) if to_source else glass
        if not generator.spec.finds_nuclei:
            self._change_of_glass = _change(generated_colours(generator, bare), bare)[2 * CELL, 2 * CELL]

    def __call__(self, box: Box) -> np.ndarray:
        outer = self._with_context(box).clip(self._slide.bounds)
        rgb = self._in_source_stain(self._slide.read(outer))
        model_rgb = self._grid.to_model(rgb)
        tissue, spec = tissue_cells(model_rgb, self._glass), self._generator.spec
        if spec.finds_nuclei:
            if tissue.any():
                generated = self._generator.infer(model_rgb)[spec.colour_channels]
                rgb = restained_tissue(rgb, model_rgb, generated, self._glass, self._grid)
        elif self._window_px:
            rgb = _changed(rgb, self._averaged_change(model_rgb, tissue), self._grid)
        else:
            colours = self._in_one_pass(model_rgb, tissue)
            rgb = colours if self._grid == (CELL, CELL) else _changed(rgb, _change(colours, model_rgb), self._grid)
        return np.ascontiguousarray(rgb[box.within(outer)])

    def _in_source_stain(self, rgb: np.ndarray) -> np.ndarray:
        return self._to_source(rgb) if self._to_source else rgb

    def _with_context(self, box: Box) -> Box:
        if not self._window_px:
            return with_halo(box, self._grid, self._generator.spec)
        stride = [self._window_px // 2 // CELL * side for side in self._grid]
        return box.snap(*stride).grow(*stride)

    def _in_one_pass(self, model_rgb: np.ndarray, tissue: np.ndarray) -> np.ndarray:
        """The generator's colours on and near tissue. They fade into the colour that it gives glass."""
        near = cv2.dilate(tissue.astype(np.float32), np.ones((2 * _MARGIN_CELLS + 1,) * 2, np.uint8))
        if near.all():
            return generated_colours(self._generator, model_rgb)
        colours = cv2.add(model_rgb, (*self._change_of_glass.tolist(), 0))
        if near.any():
            left, top, width, height = (CELL * cells for cells in cv2.boundingRect(near.astype(np.uint8)))
            bounds, needed = Box(0, 0, *model_rgb.shape[1::-1]), Box(left, top, left + width, top + height)
            part = with_halo(needed.grow(CELL, CELL), ModelGrid(CELL, CELL), self._generator.spec)
            pixels = part.clip(bounds).within(bounds)
            weight = cv2.resize(near, model_rgb.shape[1::-1])[pixels]
            generated = generated_colours(self._generator, model_rgb[pixels])
            colours[pixels] = cv2.blendLinear(generated, colours[pixels], weight, 1 - weight)
        return colours

    def _averaged_change(self, model_rgb: np.ndarray, tissue: np.ndarray) -> np.ndarray:
        """Windows overlap by half, and are cut short at the slide's far edges."""
        side, bounds = self._window_px, Box(0, 0, *model_rgb.shape[1::-1])
        total, weights = np.zeros((2, *model_rgb.shape), np.float32)
        for top in range(0, max(1, bounds.height - side // 2), side // 2):
            for left in range(0, max(1, bounds.width - side // 2), side // 2):
                window = Box(left, top, left + side, top + side).clip(bounds)
                part, taper = window.within(bounds), _taper(side)[: window.height, : window.width]
                change = self._change_of_glass
                if tissue[*(slice(span.start // CELL, span.stop // CELL) for span in part)].any():
                    change = _change(generated_colours(self._generator, model_rgb[part]), model_rgb[part])
                total[part] += taper * change
                weights[part] += taper
        return total / weights
