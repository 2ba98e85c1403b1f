"""Show an image as QuPath does, which ignores an EXIF or TIFF orientation."""

import numpy as np

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.slide import Slide


def as_stored(slide: Slide) -> Slide:
    """Undo any orientation. All clients then share QuPath's coordinates, so a label lands where it was drawn."""
    return _TurnedBack(slide) if any(slide.orientation) else slide


class _TurnedBack(Slide):
    def __init__(self, upright: Slide) -> None:
        self._upright, self._turn = upright, upright.orientation
        size = upright.recorded_size and PixelSize(*self._turn.swapped(*upright.recorded_size))
        width, height = self._turn.swapped(upright.bounds.width, upright.bounds.height)
        super().__init__(upright.name, width, height, size)

    def _read(self, box: Box) -> np.ndarray:
        rgb = self._upright.read(self._turn.upright_box(box, self._upright.bounds))
        rgb = rgb[:: -1 if self._turn.flips_y else 1, :: -1 if self._turn.flips_x else 1]
        return np.ascontiguousarray(rgb.swapaxes(0, 1) if self._turn.transposes else rgb)

    def close(self) -> None:
        self._upright.close()
