"""Where a slide's nuclei lie: all that the viewer holds of them in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stainseg_monai.core.geometry import Box


class Places(NamedTuple):
    """An entry for each nucleus. `x` and `y` are level-0 pixels, and `types` are indices into the result's types."""

    ids: np.ndarray
    x: np.ndarray
    y: np.ndarray
    types: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Places"]) -> "Places":
        empty = cls(*(np.zeros(0, kind) for kind in (np.int32, np.float32, np.float32, np.uint8)))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def within(self, box: Box) -> np.ndarray:
        """The indices of the nuclei in a box, in order of id."""
        band = np.flatnonzero((self.y >= box.top) & (self.y < box.bottom))
        inside = band[(self.x[band] >= box.left) & (self.x[band] < box.right)]
        return inside[np.argsort(self.ids[inside])]


def type_codes(names: np.ndarray, types: Sequence[str]) -> np.ndarray:
    """Each name's index in `types`. An unknown name gets the index after the last."""
    codes = np.full(len(names), len(types), np.uint8)
    for code, name in enumerate(types):
        codes[names == name] = code
    return codes
