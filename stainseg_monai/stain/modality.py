"""Refuse colour files that are not brightfield, in which no nucleus would be found and no one would know why."""

import numpy as np

from stainseg_monai.core.errors import StainsegError

_ENOUGH_TO_TELL = 1000
_REMEDY = "give a brightfield colour image of H&E"


def check_brightfield(name: str, pixels: np.ndarray) -> None:
    """`pixels` is an N×3 sample. Glass, with or without ink, passes, and so does tissue beside black padding."""
    if len(pixels) < _ENOUGH_TO_TELL:
        return
    red, green, blue = pixels.T
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    is_mid_tone = (brightest > 40) & (brightest < 200)
    if (brightest - darkest).max() <= 1 and is_mid_tone.mean() > 0.1 and len(np.unique(brightest)) > 48:
        raise StainsegError(f"{name}: greyscale, though saved with three channels; {_REMEDY}")
    glowing, translucent = ((brightest > 50) & (darkest < 0.4 * brightest)).mean(), (darkest > 60).mean()
    if (brightest < 30).mean() > 0.3 and glowing > max(0.002, 3 * translucent):
        raise StainsegError(f"{name}: bright on black, as fluorescence is; {_REMEDY}")
