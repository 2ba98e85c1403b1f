"""Refuse greyscale and fluorescence saved as RGB, which would otherwise give no nuclei and no reason."""

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.stain.cells import planar

_ENOUGH_TO_TELL = 1000
_REMEDY = "give a brightfield colour image of H&E"


def check_brightfield(name: str, pixels: np.ndarray) -> None:
    """`pixels` is an N×3 sample. Glass, with or without ink, passes, and so does tissue beside black padding."""
    if len(pixels) < _ENOUGH_TO_TELL:
        return
    pixels = planar(pixels)
    red, green, blue = pixels.T
    brightest = np.maximum(np.maximum(red, green), blue)
    if _is_grey(pixels) and ((brightest > 40) & (brightest < 200)).mean() > 0.1 and len(np.unique(brightest)) > 48:
        raise StainsegError(f"{name}: greyscale, though saved with three channels; {_REMEDY}")
    if np.count_nonzero(brightest < 40) < 0.3 * len(pixels):
        return
    darkest = np.minimum(np.minimum(red, green), blue)
    glowing, translucent = ((brightest > 50) & (darkest < 0.4 * brightest)).mean(), (darkest > 60).mean()
    if (brightest < 30).mean() > 0.3 and glowing > max(0.002, 3 * translucent):
        raise StainsegError(f"{name}: bright on black, as fluorescence is; {_REMEDY}")
    # A dim signal stands out from its background, which black ink and padding do not, and has next to nothing bright.
    background = np.median(brightest)
    signal = ((brightest > 1.5 * background + 5) & (brightest < 100)).mean()
    if background < 40 and signal > max(0.005, 20 * translucent):
        raise StainsegError(f"{name}: dim on black, as weak fluorescence is; {_REMEDY}")


def _is_grey(pixels: np.ndarray) -> bool:
    """Whether the channels vary together around one mean, as three copies or focal planes of a grey image do."""
    sums = pixels.sum(axis=0, dtype=np.int32).tolist()
    if max(sums) - min(sums) > len(pixels) or np.ptp(pixels, axis=0).min() == 0:
        return False
    return bool(np.corrcoef(pixels.T).min() > 0.6 and np.percentile(np.ptp(pixels, axis=1), 99.5) < 100)
