"""The close-up fields of the report: the most crowded ones, at most one for each tile."""

from dataclasses import dataclass, field

import numpy as np

from stainseg_monai.analysis.results import Rows, TileResult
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
    raw: np.ndarray
    normalized: np.ndarray
    count: int = 0
    nuclei: list[Nuclei] = field(default_factory=list)


class Fields:
    """Takes its pixels from tiles and its outlines from rows, so that a field also shows the nuclei of other tiles."""

    def __init__(self) -> None:
        self.chosen: list[Field] = []

    def consider(self, tile: TileResult) -> None:
        x, y, interior = tile.table["x_px"], tile.table["y_px"], tile.interior
        width, height = np.minimum(np.divide(_FIELD_UM, tile.pixel_size), interior.shape[::-1]).astype(int).tolist()
        some = slice(None, None, max(1, len(x) // _CANDIDATES_PER_TILE))
        lefts = (x[some] - width / 2).clip(interior.left, interior.right - width).astype(int)[:, None]
        tops = (y[some] - height / 2).clip(interior.top, interior.bottom - height).astype(int)[:, None]
        crowding = ((x >= lefts) & (x < lefts + width) & (y >= tops) & (y < tops + height)).sum(axis=1)
        best = crowding.argmax()
        if len(self.chosen) == _FIELDS and crowding[best] <= self.chosen[-1].crowding:
            return
        left, top = int(lefts[best, 0]), int(tops[best, 0])
        box = Box(left, top, left + width, top + height)
        raw, normalized = (pixels[box.within(tile.window)].copy() for pixels in (tile.raw, tile.normalized))
        candidates = [*self.chosen, Field(box, int(crowding[best]), raw, normalized)]
        self.chosen = sorted(candidates, key=lambda candidate: -candidate.crowding)[:_FIELDS]

    def outline(self, rows: Rows) -> None:
        """A tile's rows come only after all the tiles around it, so no field that it reaches is chosen later."""
        nuclei = rows.nuclei
        for chosen in self.chosen:
            if (is_shown := np.logical_or.reduceat(_inside(chosen.box, *nuclei.vertices.T), nuclei.ring_starts)).any():
                chosen.nuclei.append(nuclei.chosen(is_shown))
                chosen.count += int(_inside(chosen.box, rows.table["x_px"], rows.table["y_px"]).sum())


def _inside(box: Box, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x >= box.left) & (x < box.right) & (y >= box.top) & (y < box.bottom)
