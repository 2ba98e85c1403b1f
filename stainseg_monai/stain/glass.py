"""Find the colour of a slide's bare glass, against which tissue, ink and stain are judged."""

from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.stain.cells import planar
from stainseg_monai.stain.density import SCANNER_GLASS, WHITE, quantiles

PADDING_LEVEL = 4  # no channel of unscanned black padding is brighter, even after JPEG compression
_NOISE = 6  # grey levels by which a pixel of glass may differ from the glass's colour
_MIN_SHARE, _WIDE_SHARE = 0.005, 0.15
# How much more green than red and blue the glass may absorb, in optical density. Pale eosin begins just beyond.
_DOUBTFUL_MAGENTA = (0.035, 0.11)
_MAX_TINT, _DIMMEST_GAP = 0.35, 220


class Glass(NamedTuple):
    """The RGB `colour` of a slide's glass. Unless it `is_seen`, that is a neutral estimate."""

    colour: np.ndarray
    is_seen: bool


def find_glass(pixels: np.ndarray) -> Glass:
    """The sharp peak at the bright end of an N×3 uint8 sample's histogram. It may be dim, tinted or noisy."""
    planes = planar(pixels).T
    if not (is_scanned := planes.max(axis=0) > PADDING_LEVEL).all():
        planes = planes.compress(is_scanned, axis=1)
    if not planes.size:
        return Glass(np.full(3, SCANNER_GLASS), False)
    # Pure white may be padding around tinted glass, so a wide peak below it comes first.
    is_white = planes.min(axis=0) >= 254
    if np.count_nonzero(is_white) > _MIN_SHARE * len(is_white):
        peak = _bright_peak(planes.compress(~is_white, axis=1), _WIDE_SHARE)
        return Glass(WHITE if peak is None else peak, True)
    peak = _bright_peak(planes, _MIN_SHARE)
    return Glass(_beyond_palest_tissue(planes), False) if peak is None else Glass(peak, True)


def white_balanced(rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """H×W×3 or N×3 uint8 pixels as they would be under a lamp that makes the glass a neutral `SCANNER_GLASS`."""
    if not rgb.size:
        return rgb
    gains = np.diag(SCANNER_GLASS / np.maximum(glass, 1))
    return cv2.transform(rgb if rgb.ndim == 3 else rgb[None], gains).reshape(rgb.shape)


def _bright_peak(planes: np.ndarray, min_share: float) -> np.ndarray | None:
    green = planes[1]
    counts = np.bincount(green, minlength=256)
    brighter = counts[::-1].cumsum()[::-1]
    in_peak = np.convolve(counts, np.ones(_NOISE + 1, int), "same")
    # The tail of the tissue's colours only falls. Sharpening leaves a few pixels brighter than the glass.
    levels = np.arange(256)
    stands_out = in_peak > 1.25 * in_peak[np.maximum(levels - 2 * _NOISE, 0)]
    is_brightest = brighter[np.minimum(levels + _NOISE, 255)] * (levels + _NOISE <= 255) < 1.5 * in_peak
    is_peak = (in_peak > min_share * len(green)) & stands_out & is_brightest
    if not is_peak.any():
        return None
    is_peak &= levels >= levels[is_peak].max() - 3 * _NOISE
    near = planes.compress(np.abs(green - int(np.argmax(in_peak * is_peak))) <= _NOISE, axis=1)
    colour = quantiles(near, 0.5)[:, 0].astype(np.int16)
    return colour.astype(np.float64) if _is_glass(colour, planes) else None


def _is_glass(colour: np.ndarray, planes: np.ndarray) -> bool:
    """Pale tissue can form a peak too, but it is pink, and has a texture that blends into darker tissue."""
    distance = np.abs(planes - colour[:, None]).max(axis=0)
    close, near, around = (np.count_nonzero(distance <= levels) for levels in (4, 12, 24))
    is_textured = close < 0.45 * near and near < 0.9 * around
    if is_textured and colour[0] > colour[1] + 5 and colour[1] < _DIMMEST_GAP:
        return False
    needed_share = np.interp(_magenta(colour), _DOUBTFUL_MAGENTA, (_MIN_SHARE / 2, _WIDE_SHARE), right=np.inf)
    return bool(close > needed_share * len(distance) and colour.max() > 80 and np.ptp(np.log1p(colour)) < _MAX_TINT)


def _beyond_palest_tissue(planes: np.ndarray) -> np.ndarray:
    """Grey, at the brightness that the palest pixels would have without their stain."""
    palest = planes.compress(planes[1] >= int(quantiles(planes[1], 0.995)[0]), axis=1).mean(axis=1)
    level = max(palest[1] * np.exp(2 * max(_magenta(palest), 0)), palest.max())
    # Only a clearly dim lamp departs from the usual level, so that a crop and its slide agree.
    return np.full(3, np.interp(level, (0, 80, 160, 200), (SCANNER_GLASS, 120, 170, SCANNER_GLASS)))


def _magenta(colour: np.ndarray) -> float:
    red, green, blue = np.log1p(colour)
    return (red + blue) / 2 - green
