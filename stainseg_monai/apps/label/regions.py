"""Analyse the part of an image that a client asks for."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shapely

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.apps.label.studies import OPEN_SLIDES, Study
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.instances import Nuclei

MAX_REGION_PIXELS = 100_000_000
_REACH_UM = 12  # from a nucleus's seed to its far end

prepared = lru_cache(OPEN_SLIDES)(Analyzer.prepare)


def requested_box(study: Study, location: tuple[int, int], size: tuple[int, int]) -> Box:
    """The part of the image that a client asks for. A size of zero reaches to the image's far edge."""
    (x, y), bounds = location, study.bounds
    box = Box(x, y, x + size[0] if size[0] else bounds.right, y + size[1] if size[1] else bounds.bottom).clip(bounds)
    if not box.area:
        raise StainsegError(
            f"{study.name}: the region at {x},{y} lies outside its {bounds.width}×{bounds.height} pixels; "
            "select a rectangle on the image"
        )
    if box.area > MAX_REGION_PIXELS:
        raise StainsegError(
            f"{study.name}: {box.width}×{box.height} is past the limit of {MAX_REGION_PIXELS // 10**6} megapixels for "
            "one request; select a smaller rectangle, or use `stainseg run` for the whole slide"
        )
    return box


@dataclass(frozen=True)
class RegionAnalysis:
    """`box` and all results are in the client's coordinates. The nuclei are those that the whole slide gives."""

    analysis: SlideAnalysis
    study: Study
    box: Box

    def nuclei(self) -> Nuclei:
        """The nuclei whose centroid is in the box, which is QuPath's own rule for what a new answer replaces."""
        (left, top, right, bottom), nuclei = self.study.on_slide(self.box), self._nearby()
        x, y = shapely.get_coordinates(shapely.centroid(nuclei.polygons())).T
        inside = nuclei.chosen((x >= left) & (x < right) & (y >= top) & (y < bottom))
        return inside.shifted(-self.study.scanned.left, -self.study.scanned.top)

    def mask(self) -> np.ndarray:
        """Ids from 1 of every nucleus that reaches into the box."""
        nuclei = self._nearby()
        labels, is_shown = nuclei.labels(self.study.on_slide(self.box)), np.zeros(len(nuclei) + 1, bool)
        is_shown[labels[labels > 0]] = True
        return np.cumsum(is_shown, dtype=np.uint32)[labels]

    def restained(self) -> np.ndarray:
        return self.analysis.normalized(self.study.on_slide(self.box))

    def _nearby(self) -> Nuclei:
        around = self.study.on_slide(self.box).grow(*_reach_px(self.analysis.pixel_size))
        return Nuclei.joined([tile.nuclei for tile in self.analysis.results(_no_restaining, around)])


def _reach_px(pixel_size: PixelSize) -> tuple[int, int]:
    return round(_REACH_UM / pixel_size.x), round(_REACH_UM / pixel_size.y)


def _no_restaining(tile: TileResult) -> None:
    pass
