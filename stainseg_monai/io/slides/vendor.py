"""Scanner formats, through OpenSlide."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import openslide

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.pixels import onto_white
from stainseg_monai.io.slides.slide import Slide, damaged

_READ_BY_US = (None, "aperio", "generic-tiff", "dicom")
_USUAL_TILE = 256
_TRY_OPENING = "import sys, openslide; openslide.OpenSlide(sys.argv[1])"


def check_opens_safely(path: Path) -> None:
    """OpenSlide crashes on some malformed files, which would end a whole run. So another process tries first."""
    if openslide.OpenSlide.detect_format(path) not in _READ_BY_US:
        trial = subprocess.run([sys.executable, "-P", "-c", _TRY_OPENING, path], capture_output=True, check=False)
        if trial.returncode not in (0, 1):
            raise StainsegError(f"{path}: crashes OpenSlide, as it is malformed; export it again from the scanner")


class VendorSlide(Slide):
    """A slide on its whole canvas, with the tiles stitched by OpenSlide."""

    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        x = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_X)
        y = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_Y)
        width, height = self._slide.dimensions
        size, profile = PixelSize(float(x), float(y)) if x and y else None, self._slide.color_profile
        super().__init__(str(path), width, height, size, profile.tobytes() if profile else None)
        tile_width, tile_height = (
            int(self._slide.properties.get(f"openslide.level[0].tile-{side}", _USUAL_TILE))
            for side in ("width", "height")
        )
        self.tile_size = tile_width, tile_height
        defaults = {"x": 0, "y": 0, "width": width, "height": height}
        left, top, across, down = (
            int(self._slide.properties.get(f"openslide.bounds-{k}", defaults[k])) for k in defaults
        )
        self.scanned = Box(left, top, left + across, top + down).clip(self.bounds)

    def close(self) -> None:
        self._slide.close()

    @property
    def has_several_regions(self) -> bool:
        return "openslide.region[1].x" in self._slide.properties

    def _read(self, box: Box) -> np.ndarray:
        return self._read_level(0, box)

    def _reduced_levels(self) -> list[Box]:
        return [Box(0, 0, *size) for size in self._slide.level_dimensions[1:]]

    def _read_level(self, level: int, box: Box) -> np.ndarray:
        downsample = self._slide.level_downsamples[level] if level else 1
        corner = (round(box.left * downsample), round(box.top * downsample))
        try:
            region = self._slide.read_region(corner, level, (box.width, box.height))
        except openslide.OpenSlideError as error:
            raise damaged(self.name, error) from error
        return onto_white(np.asarray(region))
