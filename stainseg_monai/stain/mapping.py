"""Turn a method's change of optical density into a colour map that leaves glass, ink and black alone."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from stainseg_monai.io.lookup import NODES, lattice, nodes_around
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.density import from_density, planar_density, to_density
from stainseg_monai.stain.tissue import away_from_glass

Transfer = Callable[[np.ndarray], np.ndarray]  # from N×3 optical densities to N×3
_Planes = np.ndarray | tuple[np.ndarray, ...]  # red, green and blue
_FEW_COLOURS_BELOW = 3 * 300**2


class FittedColourMap(ColourMap):
    """Applies `transfer` to the colours of the N×3 `stained` pixels, and fades out towards `glass` and other hues.

    With a `strength` below 1, colours move only that share of the way. Nodes are computed when they are first needed.
    """

    def __init__(self, transfer: Transfer, stained: np.ndarray, glass: np.ndarray, strength: float = 1.0) -> None:
        self._transfer, self._strength = transfer, strength
        self._glass, self._hue_limits = glass.astype(np.float32)[:, None], _hue_limits(stained, glass)
        self.nodes = NODES

    @cached_property
    def outputs(self) -> np.ndarray:  # type: ignore[override]
        red, green, blue = to_density(_planar_lattice()[0, :NODES], self._glass)
        return self._outputs(np.flatnonzero(self._weights(red, green[:, None], blue[:, None, None]) > 0))

    def once(self, rgb: np.ndarray) -> np.ndarray:
        if rgb.size > _FEW_COLOURS_BELOW:
            return self(rgb)
        return ColourMap(self._outputs(nodes_around(rgb)))(rgb)

    def _outputs(self, nodes: np.ndarray) -> np.ndarray:
        """The table, with the identity at all but these nodes."""
        if not len(nodes):
            return _planar_lattice().T.copy()
        before = _planar_lattice().take(nodes, axis=1)
        density = to_density(before, self._glass)
        moved = self._transfer(density.T).T.astype(np.float32, order="C")
        after = before + self._weights(*density) * (from_density(moved, self._glass).clip(0, 255) - before)
        outputs = _planar_lattice().copy()
        for plane, values in zip(outputs, after, strict=True):
            plane[nodes] = values
        return outputs.T

    def _weights(self, red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
        """The share of the change that applies at these densities. It is zero for most of the colour cube."""
        likeness = _likeness_to_stain((red, green, blue), *self._hue_limits)
        return self._strength * away_from_glass(np.maximum(np.maximum(red, green), blue)) * likeness


@cache
def _planar_lattice() -> np.ndarray:
    """3×N, which NumPy works through much faster than rows of three."""
    return np.ascontiguousarray(lattice().T, np.float32)


def _hues(density: _Planes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How blue, how purple and how red each of 3×N densities is, whatever its strength."""
    red, green, blue = density
    per_total = 1 / np.maximum(red + green + blue, 0.1)
    return (red - green) * per_total, (green - (red + blue) / 2) * per_total, (blue - red) / np.maximum(green, 0.1)


def _hue_limits(stained: np.ndarray, glass: np.ndarray) -> tuple[float, float, float]:
    """Where a hue starts to be too blue, too grey and too red for H&E. The slide's own hues are always within."""
    pixels = stained[:: len(stained) // 1000 + 1]
    blue, purple, red = np.sort(_hues(planar_density(pixels, glass)), axis=1)
    tail = len(pixels) // 20
    return (
        max(0.0, float(blue[-1 - tail]) + 0.02),
        min(max(0.7 * float(purple[tail]), 0.02), 0.05),
        max(0.5, float(red[-1 - tail]) + 0.03),
    )


def _likeness_to_stain(density: _Planes, blue_from: float, grey_from: float, red_from: float) -> np.ndarray:
    """From 1 for the hues of H&E to 0 for those of ink, blood, pigment and dust."""
    blue, purple, red = _hues(density)
    likeness = np.minimum((blue_from + 0.04 - blue) / 0.04, 2 * purple / grey_from - 1)
    # A pale pixel's redness is mostly noise.
    is_not_red = np.maximum((red_from + 0.14 - red) / 0.14, (0.5 - density[1]) / 0.3)
    return np.minimum(likeness, is_not_red).clip(0, 1)
