"""A normalizer baked into a 3D look-up table, and the `.cube` files that store one."""

from pathlib import Path

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.lookup import NODES, ColourTable, lattice

__all__ = ["NODES", "ColourMap", "lattice"]

_MAX_NODES = 65
_MAX_INPUT = 16  # a range such as 0 to 255 or 1023 would leave the unit of the outputs in doubt


class ColourMap(ColourTable):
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
            # Adobe's format gives each channel's range; DaVinci Resolve's gives one for all three.
            lowest, highest = keywords.get("LUT_3D_INPUT_RANGE", (0, 1))
            low, high = (
                np.broadcast_to(np.array(keywords.get(key, default), float), 3)
                for key, default in (("DOMAIN_MIN", lowest), ("DOMAIN_MAX", highest))
            )
            if "LUT_1D_SIZE" in keywords:
                raise ValueError("it has a 1D table")
            if nodes < 2 or values.shape != (nodes**3, 3) or not np.isfinite(values).all():
                raise ValueError("it needs LUT_3D_SIZE N and N³ rows of three numbers")
            if not (np.isfinite(high - low).all() and (low < high).all()):
                raise ValueError("its input range is empty")
            if np.any(high > _MAX_INPUT):
                raise ValueError(f"its input range ends at {high.max():g}, where white is 1")
        except (OSError, ValueError, IndexError) as error:
            raise StainsegError(f"{path}: not a usable colour map ({error}); give a 3D .cube file") from error
        if low.any() or (high != 1).any() or not NODES <= nodes <= _MAX_NODES:
            values = _resampled(values.reshape(nodes, nodes, nodes, 3), low, high)
        return cls(values.clip(0, 1) * 255)


def _resampled(table: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Move a table for inputs from `low` to `high` onto our finest lattice. Inputs beyond its range are clamped."""
    from scipy.ndimage import map_coordinates

    position = (lattice(_MAX_NODES) / 255 - low) / (high - low) * (len(table) - 1)
    planes = np.moveaxis(table, -1, 0)
    return np.stack([map_coordinates(plane, position.T[::-1], order=1, mode="nearest") for plane in planes], axis=1)
