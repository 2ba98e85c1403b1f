"""Scanner formats, through OpenSlide."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import openslide

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.slide import MAX_OVERVIEW_PIXELS, Slide, onto_white

_READ_BY_US = (None, "aperio", "generic-tiff", "dicom")
_TRY_OPENING = "import sys, openslide; openslide.OpenSlide(sys.argv[1])"


def check_opens_safely(path: Path) -> None:
    """OpenSlide crashes on some malformed files, which would end a whole run. So another process tries first."""
    if openslide.OpenSlide.detect_format(path) not in _READ_BY_US:
        trial = subprocess.run([sys.executable, "-P", "-c", _TRY_OPENING, path], capture_output=True, check=False)
        if trial.returncode not in (0, 1):
            raise StainsegError(f"{path}: crashes OpenSlide, as it is malformed; export it again from the scanner")


class VendorSlide(Slide):
    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        x = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_X)
        y = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_Y)
        width, height = self._slide.dimensions
        size, profile = PixelSize(float(x), float(y)) if x and y else None, self._slide.color_profile
        super().__init__(str(path), width, height, size, profile.tobytes() if profile else None)
        defaults = {"x": 0, "y": 0, "width": width, "height": height}
        left, top, across, down = (
            int(self._slide.properties.get(f"openslide.bounds-{k}", defaults[k])) for k in defaults
        )
        self.scanned = Box(left, top, left + across, top + down).clip(self.bounds)

    def _read(self, box: Box) -> np.ndarray:
        return self._read_level(box, level=0)

    def _overview(self) -> np.ndarray | None:
        whole = Box(0, 0, *self._slide.level_dimensions[-1])
        return self._read_level(whole, self._slide.level_count - 1) if whole.area <= MAX_OVERVIEW_PIXELS else None

    def close(self) -> None:
        self._slide.close()

    def _read_level(self, box: Box, level: int) -> np.ndarray:
        try:
            region = self._slide.read_region((box.left, box.top), level, (box.width, box.height))
        except openslide.OpenSlideError as error:
            raise StainsegError(f"{self.name}: the slide is damaged ({error}); copy it again") from error
        return onto_white(np.asarray(region))
