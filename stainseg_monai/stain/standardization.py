"""The colour mapping that a model applies to its own input, so that it finds the same nuclei on any scanner.

Where hematoxylin has faded, or a scanner shows both stains in one red, nuclei hardly differ from their surroundings and
many are missed. Such a slide's channels are stretched, in optical density, until its bluest dark tissue has the colour
of ordinary nuclei. Any other slide is left exactly as it is.
"""

from collections.abc import Callable

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.stain.density import from_density, planar_density, quantiles, to_density
from stainseg_monai.stain.sampling import ColourSample

PixelMap = Callable[[np.ndarray], np.ndarray]

HEMATOXYLIN_FLOOR = "hematoxylin_floor"  # its name in metadata.json; other constants need another name
_NUCLEAR_HUE, _NUCLEAR_DENSITY = np.array([0.85, 1.0, 0.5]), 1.4
_BLUENESS_SPAN = (0.5, 0.62)  # density in red over that in green: from faded to ordinary
_DENSITY_SPAN = (0.5, 0.65)  # a paler image is more likely blood or stroma alone, in which no nuclei may be made
_CONTRAST_SPAN, _UNFADED_SPAN = (3.7, 4.5), (0.62, 0.7)
_MAX_DARKENING, _GAIN_LIMITS = 1.8, (0.5, 3.0)


def unchanged(rgb: np.ndarray) -> np.ndarray:
    return rgb


def fit_standardization(name: str | None, sample: ColourSample) -> PixelMap:
    """The mapping of H×W×3 uint8 pixels that a model's metadata names, for the slide that `sample` is from."""
    if name not in (None, HEMATOXYLIN_FLOOR):
        raise StainsegError(f"the model needs the standardization {name!r}; install a newer stainseg")
    if name is None or sample.is_blank:
        return unchanged
    density = np.maximum(planar_density(sample.stained[:: 1 + len(sample.stained) // 8000], sample.glass), 0.01)
    anchor = _bluest_dark(density)
    fading = np.interp(anchor[0] / anchor[1], _BLUENESS_SPAN, (1, 0)) * np.interp(anchor[1], _DENSITY_SPAN, (0, 1))
    if not (fading := fading and fading * _has_faded_nuclei(density)):
        return unchanged
    wanted = _NUCLEAR_HUE * anchor[1] * np.clip(_NUCLEAR_DENSITY / anchor[1], 1, _MAX_DARKENING)
    gains = (wanted / anchor).clip(*_GAIN_LIMITS) ** fading
    levels = from_density(to_density(np.arange(256)[:, None], sample.glass) * gains, sample.glass)
    table = levels.clip(0, 255).round().astype(np.uint8)[None]
    return lambda rgb: cv2.LUT(rgb, table)


def _bluest_dark(density: np.ndarray) -> np.ndarray:
    """The mean density of the bluest fifth of the darkest two fifths of the tissue."""
    dark = density.compress(density[1] >= quantiles(density[1], 0.6), axis=1)
    blueness = dark[0] / dark[1]
    return dark.compress(blueness >= quantiles(blueness, 0.8), axis=1).mean(axis=1, dtype=np.float64)


def _has_faded_nuclei(density: np.ndarray) -> float:
    """From 0 to 1. Blood is as red as a faded slide, and its cells would pass for nuclei if it were stretched.

    Little but hematoxylin absorbs red, so nuclei stand out in that channel even when faded. In blood either nothing
    does, or a few nuclei do that are as blue as ever.
    """
    red, green = density[:2]
    low, high = quantiles(green, 0.3), quantiles(green, 0.9)
    contrast = red[red >= quantiles(red, 0.98)].mean() / red[(green >= low) & (green <= high)].mean()
    is_densest = red >= quantiles(red, 0.995)
    blueness = red[is_densest].mean() / green[is_densest].mean()
    return float(np.interp(contrast, _CONTRAST_SPAN, (0, 1)) * np.interp(blueness, _UNFADED_SPAN, (1, 0)))
