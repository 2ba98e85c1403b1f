"""A normalizer baked into a 3D look-up table, and the `.cube` files that store one."""

from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np

from stainseg_monai.errors import StainsegError

NODES = 33
_LEVELS = 128
_STRIP_ROWS = 128


@cache
def lattice(nodes: int = NODES) -> np.ndarray:
    """The nodes³×3 colours at which a table holds values, from 0 to 255, with red changing fastest."""
    axis = np.linspace(0, 255, nodes)
    return np.stack(np.meshgrid(axis, axis, axis, indexing="ij")[::-1], axis=-1).reshape(-1, 3)


class ColourMap:
    """`outputs` holds the new colour for each row of `lattice`."""

    def __init__(self, outputs: np.ndarray) -> None:
        self.outputs = outputs
        self.nodes = round(len(outputs) ** (1 / 3))

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Map H×W×3 uint8 pixels.

        Each channel's top seven bits pick an entry and the last bit is added back. That is exact for the identity,
        and needs an eighth of the memory and set-up of a table of all colours.
        """
        mapped = np.empty(rgb.shape, np.uint8)
        for top in range(0, len(rgb), _STRIP_ROWS):  # strips stay in the processor's cache
            strip = np.ascontiguousarray(rgb[top : top + _STRIP_ROWS])
            packed = cv2.cvtColor(strip, cv2.COLOR_RGB2RGBA).view(np.uint32)
            packed >>= 1
            packed &= 0x7F7F7F
            found = cv2.cvtColor(self._table.take(packed, mode="wrap").view(np.uint8), cv2.COLOR_RGBA2RGB)
            cv2.add(found, strip & 1, dst=mapped[top : top + _STRIP_ROWS])
        return mapped

    @cached_property
    def _table(self) -> np.ndarray:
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
        table = np.empty((_LEVELS, 256, 256, 4), np.uint8)
        for blue, (node, share) in enumerate(zip(below, shares, strict=True)):
            table[blue, :_LEVELS, :_LEVELS] = cv2.addWeighted(
                planes[node], 1 - share, planes[node + 1], share, 0, dtype=cv2.CV_8U
            )
        return table.reshape(-1).view(np.uint32)

    def to_cube(self) -> bytes:
        rows = ("%.5f %.5f %.5f\n" * len(self.outputs)) % tuple((self.outputs / 255).ravel().tolist())
        return f'TITLE "stainseg colour map"\nLUT_3D_SIZE {self.nodes}\n{rows}'.encode()

    @classmethod
    def from_cube(cls, path: str | Path) -> "ColourMap":
        try:
            rows = [line.split("#")[0].split() for line in Path(path).read_text(encoding="utf-8-sig").splitlines()]
            keywords = {row[0].upper(): row[1:] for row in rows if row and row[0][0].isalpha()}
            values = np.array([row for row in rows if row and not row[0][0].isalpha()], dtype=np.float64)
            nodes = int(keywords.get("LUT_3D_SIZE", [0])[0])
            low, high = (
                np.array(keywords.get(key, default), float) for key, default in (("DOMAIN_MIN", 0), ("DOMAIN_MAX", 1))
            )
            if nodes < 2 or values.shape != (nodes**3, 3) or not np.isfinite(values).all():
                raise ValueError("it needs LUT_3D_SIZE N and N³ rows of three numbers")
            if np.any(low != 0) or np.any(high != 1):
                raise ValueError("its domain is not 0 to 1")
        except (OSError, ValueError, IndexError) as error:
            raise StainsegError(f"{path}: not a usable colour map ({error}); give a 3D .cube file") from error
        return cls(values.clip(0, 1) * 255)
