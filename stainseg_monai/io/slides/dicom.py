"""A DICOM whole-slide series as a `Slide`."""

import threading

import numpy as np

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.dicom.series import Instance, Series, first_item
from stainseg_monai.io.slides.dicom_level import LevelFiles, Plane
from stainseg_monai.io.slides.levels import sharpest
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.io.slides.stacks import focus_facts


class DicomSlide(Slide):
    """The sharpest focal plane of a series.

    Args:
        series: The files of the slide.
        name: What messages call it.

    Attributes:
        parts: The headers of the files that hold the finest level of that plane.
        header: The first of those.
        spacing_mm: The recorded (x, y) pixel spacing, if there is one.
    """

    def __init__(self, series: Series, name: str) -> None:
        finest, *coarser = series.levels(name)
        self._coarser = [files for files in coarser if _shows_all_of(files[0], finest[0])]
        self._opened, self._lock = {0: LevelFiles(name, finest)}, threading.Lock()
        planes = self._opened[0].planes
        self._base = base = planes[sharpest(planes)]
        self.header, self.parts, self.spacing_mm = base.parts[0], base.parts, base.spacing_mm
        # Converters work in 32 bits, and store 0.25 µm as 0.249999983.
        size = self.spacing_mm and PixelSize(*(round(side * 1000, 6) for side in self.spacing_mm))
        profile = first_item(self.header, "OpticalPathSequence").get("ICCProfile")
        super().__init__(name, base.bounds.width, base.bounds.height, size, profile)
        self.tile_size = base.tile_size
        self.facts = {**focus_facts(planes.index(base), len(planes))}

    def close(self) -> None:
        for files in self._opened.values():
            files.close()

    def _read(self, box: Box) -> np.ndarray:
        return self._base.read(box)

    def _reduced_levels(self) -> list[Box]:
        return [Box(0, 0, *files[0].size or ()) for files in self._coarser]

    def _read_level(self, level: int, box: Box) -> np.ndarray:
        return (self._nearest_plane(level) if level else self._base).read(box)

    def _nearest_plane(self, level: int) -> Plane:
        with self._lock:
            if level not in self._opened:
                self._opened[level] = LevelFiles(self.name, self._coarser[level - 1])
        return min(self._opened[level].planes, key=lambda plane: abs(plane.z - self._base.z))


def _shows_all_of(level: Instance, base: Instance) -> bool:
    """False for a level that is padded to whole tiles, or shows another part of the slide."""
    if not (level.size and base.size and level.spacing_mm and base.spacing_mm):
        return False
    return np.allclose(level.size, np.multiply(base.size, base.spacing_mm / level.spacing_mm), rtol=0.005, atol=1)
