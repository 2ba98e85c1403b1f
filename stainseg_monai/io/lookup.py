"""3D look-up tables of colours."""

from functools import cache

import cv2
import numpy as np

NODES = 33
_LEVELS = 128
_STRIP_ROWS = 128


@cache
def lattice(nodes: int = NODES) -> np.ndarray:
    """The nodes³×3 colours at which a table holds values, from 0 to 255, with red changing fastest."""
    axis = np.linspace(0, 255, nodes)
    return np.stack(np.meshgrid(axis, axis, axis, indexing="ij")[::-1], axis=-1).reshape(-1, 3)


class ColourTable:
    """`outputs` holds the new colour for each row of `lattice`."""

    def __init__(self, outputs: np.ndarray) -> None:
        self.outputs = outputs
        self.nodes = round(len(outputs) ** (1 / 3))
        self._table: np.ndarray | None = None  # not `cached_property`, whose one lock would queue all threads

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Map H×W×3 uint8 pixels.

        Each channel's top seven bits pick an entry and the last bit is added back. That is exact for the identity,
        and needs an eighth of the memory and set-up of a table of all colours.
        """
        if self._table is None:
            self._table = self._expanded()
        mapped = np.empty(rgb.shape, np.uint8)
        for top in range(0, len(rgb), _STRIP_ROWS):  # strips stay in the processor's cache
            strip = np.ascontiguousarray(rgb[top : top + _STRIP_ROWS])
            packed = cv2.cvtColor(strip, cv2.COLOR_RGB2RGBA).view(np.uint32)
            packed >>= 1
            packed &= 0x7F7F7F
            found = cv2.cvtColor(self._table.take(packed, mode="wrap").view(np.uint8), cv2.COLOR_RGBA2RGB)
            cv2.add(found, strip & 1, dst=mapped[top : top + _STRIP_ROWS])
        return mapped

    def _expanded(self) -> np.ndarray:
        """Packed colours at index blue·2¹⁶ + green·2⁸ + red, each below 128; the gaps are never touched."""
        position = 2 * np.arange(_LEVELS) / 255 * (self.nodes - 1)
        below, shares = position.astype(int), position % 1
        grid = np.zeros((self.nodes, self.nodes, self.nodes, 4), np.float32)
        grid[..., :3] = self.outputs.reshape(self.nodes, self.nodes, self.nodes, 3)
        # A bilinear warp fills in red and green, and a blend of two planes blue. No matrix product: BLAS would wake
        # threads that then spin.
        stretch = np.array([[position[1], 0, 0], [0, position[1], 0]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        planes = [cv2.warpAffine(plane, stretch, (_LEVELS, _LEVELS), flags=flags) for plane in grid]
        table = np.empty((_LEVELS, 256, 256), np.uint32)
        for blue, (node, share) in enumerate(zip(below, shares, strict=True)):
            blend = cv2.addWeighted(planes[node], 1 - share, planes[node + 1], share, 0, dtype=cv2.CV_8U)
            table[blue, :_LEVELS, :_LEVELS] = blend.view(np.uint32)[..., 0]
        return table.reshape(-1)
