"""The close-up fields of the report: the most crowded ones, at most one for each tile."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.rows import Rows
from stainseg_monai.core.geometry import Box
from stainseg_monai.nuclei.instances import Nuclei

_FIELD_UM = 130
_FIELDS = 3
_CANDIDATES_PER_TILE = 16


@dataclass
class Field:
    """`crowding` ranks it. `count` is of all the nuclei centred in it, and `nuclei` all that reach into it."""

    box: Box
    crowding: int
    count: int = 0
    nuclei: list[Nuclei] = field(default_factory=list)

    @classmethod
    def most_crowded(cls, tile: TileResult) -> "Field":
        """For a tile that has nuclei."""
        x, y, interior = tile.table["x_px"], tile.table["y_px"], tile.interior
        width, height = np.minimum(np.divide(_FIELD_UM, tile.pixel_size), interior.shape[::-1]).astype(int).tolist()
        some = slice(None, None, max(1, len(x) // _CANDIDATES_PER_TILE))
        lefts = (x[some] - width / 2).clip(interior.left, interior.right - width).astype(int)[:, None]
        tops = (y[some] - height / 2).clip(interior.top, interior.bottom - height).astype(int)[:, None]
        crowding = ((x >= lefts) & (x < lefts + width) & (y >= tops) & (y < tops + height)).sum(axis=1)
        best = crowding.argmax()
        left, top = int(lefts[best, 0]), int(tops[best, 0])
        return cls(Box(left, top, left + width, top + height), int(crowding[best]))


class Outlines(NamedTuple):
    """One tile's nuclei, their centroids in pixels, and a box that holds all their vertices."""

    nuclei: Nuclei
    x: np.ndarray
    y: np.ndarray
    extent: Box

    @classmethod
    def of(cls, rows: Rows) -> "Outlines":
        x, y = rows.nuclei.vertices.T
        extent = Box(int(x.min()) - 1, int(y.min()) - 1, int(x.max()) + 1, int(y.max()) + 1)
        return cls(rows.nuclei, rows.table["x_px"], rows.table["y_px"], extent)


class Fields:
    """Takes its boxes from tiles and its outlines from rows, so that a field also shows the nuclei of other tiles."""

    def __init__(self) -> None:
        self.chosen: list[Field] = []

    def consider(self, candidate: Field) -> None:
        self.chosen = sorted([*self.chosen, candidate], key=lambda each: -each.crowding)[:_FIELDS]

    def outline(self, outlines: Outlines) -> None:
        """A tile's rows come only after all the tiles around it, so no field that it reaches is chosen later."""
        nuclei = outlines.nuclei
        for chosen in self.chosen:
            if not chosen.box.clip(outlines.extent).area:
                continue
            if (is_shown := np.logical_or.reduceat(_inside(chosen.box, *nuclei.vertices.T), nuclei.ring_starts)).any():
                chosen.nuclei.append(nuclei.chosen(is_shown))
                chosen.count += int(_inside(chosen.box, outlines.x, outlines.y).sum())


def _inside(box: Box, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x >= box.left) & (x < box.right) & (y >= box.top) & (y < box.bottom)
