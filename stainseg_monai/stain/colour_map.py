"""A normalizer baked into a 3D look-up table, and the `.cube` files that store one."""

from pathlib import Path

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.lookup import NODES, ColourTable, lattice

__all__ = ["NODES", "ColourMap", "lattice"]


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
