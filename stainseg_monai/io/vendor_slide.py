"""Scanner formats, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide

from stainseg_monai.errors import StainsegError
from stainseg_monai.io.geometry import Box, PixelSize
from stainseg_monai.io.slide import MAX_OVERVIEW_PIXELS, Slide, onto_white


class VendorSlide(Slide):
    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        x = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_X)
        y = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_Y)
        width, height = self._slide.dimensions
        super().__init__(str(path), width, height, PixelSize(float(x), float(y)) if x and y else None)

    def read(self, box: Box) -> np.ndarray:
        return self._read(box, level=0)

    def overview(self) -> np.ndarray | None:
        whole = Box(0, 0, *self._slide.level_dimensions[-1])
        return self._read(whole, self._slide.level_count - 1) if whole.area <= MAX_OVERVIEW_PIXELS else None

    def close(self) -> None:
        self._slide.close()

    def _read(self, box: Box, level: int) -> np.ndarray:
        try:
            region = self._slide.read_region((box.left, box.top), level, (box.width, box.height))
        except openslide.OpenSlideError as error:
            raise StainsegError(f"{self.name}: the slide is damaged ({error}); copy it again") from error
        return onto_white(np.asarray(region))
