"""Turn a method's change of optical density into a colour map that leaves glass, ink and black alone."""

from collections.abc import Callable
from functools import cache

import numpy as np

from stainseg_monai.io.lookup import lattice
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.density import from_density, to_density
from stainseg_monai.stain.sampling import ColourSample, thinned
from stainseg_monai.stain.tissue import away_from_glass

Transfer = Callable[[np.ndarray], np.ndarray]  # from N×3 optical densities to N×3


def colour_map_of(transfer: Transfer, sample: ColourSample, strength: float = 1.0) -> ColourMap:
    """The map that applies `transfer` to the colours of the stain in `sample`, and fades out towards all others.

    With a `strength` below 1, colours move only that share of the way.
    """
    colours, glass = _planar_lattice(), sample.glass.astype(np.float32)[:, None]
    density = to_density(colours, glass)
    weight = strength * away_from_glass(density.max(axis=0)) * _likeness_to_stain(density, sample)
    changed = np.flatnonzero(weight > 0)
    if not len(changed):
        return ColourMap(lattice())
    before = colours.take(changed, axis=1)
    moved = transfer(density.take(changed, axis=1).T).T.astype(np.float32, order="C")
    after = before + weight.take(changed) * (from_density(moved, glass).clip(0, 255) - before)
    outputs = colours.copy()
    for channel in range(3):
        outputs[channel, changed] = after[channel]
    return ColourMap(outputs.T)


@cache
def _planar_lattice() -> np.ndarray:
    """3×N, which NumPy works through much faster than rows of three."""
    return np.ascontiguousarray(lattice().T, np.float32)


def _hues(density: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How blue, how purple and how red each of 3×N densities is, whatever its strength."""
    red, green, blue = density
    per_total = 1 / np.maximum(red + green + blue, 0.1)
    return (red - green) * per_total, (green - (red + blue) / 2) * per_total, (blue - red) / np.maximum(green, 0.1)


def _likeness_to_stain(density: np.ndarray, sample: ColourSample) -> np.ndarray:
    """From 1 for the hues of H&E to 0 for those of ink, blood, pigment and dust. The slide's own hues always count."""
    own = to_density(np.ascontiguousarray(thinned(sample.stained, 1000).T), sample.glass[:, None])
    own_blue, own_purple, own_red = np.sort(_hues(own), axis=1)
    tail = len(own_blue) // 20
    blue_from = max(0.0, float(own_blue[-1 - tail]) + 0.02)
    grey_from = float(np.clip(0.7 * own_purple[tail], 0.02, 0.05))
    red_from = max(0.48, float(own_red[len(own_red) // 2]) + 0.12)
    blue, purple, red = _hues(density)
    likeness = np.minimum((blue_from + 0.04 - blue) / 0.04, 2 * purple / grey_from - 1)
    # A pale pixel's redness is mostly noise.
    is_not_red = np.maximum((red_from + 0.14 - red) / 0.14, (0.5 - density[1]) / 0.3)
    return np.minimum(likeness, is_not_red).clip(0, 1)
