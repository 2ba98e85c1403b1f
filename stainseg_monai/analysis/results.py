"""What analysis yields, for one tile and for an image in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stainseg_monai.analysis.cover import Cover
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.measurements import Table, measure_shapes


@dataclass
class TileResult:
    """The nuclei that `interior` owns. They may reach beyond it, but lie within `window`, which the pixels cover."""

    interior: Box
    window: Box
    pixel_size: PixelSize
    raw: np.ndarray
    nuclei: Nuclei
    cover: Cover
    normalize: Callable[[], np.ndarray]
    hematoxylin_per_level: np.ndarray  # 256×1×3: what each level of each channel adds to the hematoxylin density

    def __post_init__(self) -> None:
        # Not `cached_property`, whose lock is shared by all instances before Python 3.12 and would queue the workers.
        self._normalized: np.ndarray | None = None
        self._table: Table | None = None

    @property
    def core(self) -> Box:
        return self.interior

    @property
    def normalized(self) -> np.ndarray:
        if self._normalized is None:
            self._normalized = self.normalize()
        return self._normalized

    @property
    def table(self) -> Table:
        if self._table is None:
            shapes = measure_shapes(self.nuclei, self.pixel_size)
            self._table = {**shapes, "hematoxylin": self._hematoxylin(), "confidence": self.nuclei.confidence}
        return self._table

    def _hematoxylin(self) -> np.ndarray:
        if not len(self.nuclei):
            return np.zeros(0)
        colours = self.normalized.reshape(-1, 3).take(self.nuclei.pixels(self.window), axis=0)
        per_channel = cv2.LUT(colours[None], self.hematoxylin_per_level)
        return self.nuclei.mean(cv2.transform(per_channel, np.ones((1, 3))).reshape(-1))


class Result:
    """`labels` is H×W int32, with ids from 1 and 0 for background; `normalized` is H×W×3 uint8."""

    def __init__(self, bounds: Box, tiles: list[TileResult]) -> None:
        self._tiles = tiles
        self.labels = np.zeros(bounds.shape, np.int32)
        self.normalized = np.empty((*bounds.shape, 3), np.uint8)
        self.count = 0
        self.tissue_mm2 = sum(tile.cover.tissue_mm2 for tile in tiles)
        for tile in tiles:
            self.normalized[tile.interior.within(bounds)] = tile.normalized[tile.interior.within(tile.window)]
            tile.nuclei.paint(self.labels, bounds, first_id=self.count + 1)
            self.count += len(tile.nuclei)

    @cached_property
    def table(self) -> Table:
        """The columns of `nuclei.csv`, in order of id."""
        columns = {name: np.concatenate([tile.table[name] for tile in self._tiles]) for name in self._tiles[0].table}
        return {"id": np.arange(1, self.count + 1), **columns}

    @cached_property
    def outlines(self) -> list[np.ndarray]:
        """Closed rings of (x, y) pixel coordinates, in order of id."""
        return [ring for tile in self._tiles for ring in tile.nuclei.closed_rings()]
