"""The first half of decoding, on the network's grid: find the seeds, and give each pixel to one of them."""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import CELL
from stainseg_monai.nuclei.targets import OFFSET_UNIT

EDGE_LEVEL = 127.5  # the foreground's threshold, among the 256 levels of `Assignment.foreground`
LEVELS_PER_LOGIT = 16
TYPE_STRIDE = 4  # networks predict types for blocks of this many pixels a side
SEED_WEIGHT = 1e-6  # of a seed among the pixels that decide its nucleus's type
_MAX_SIDE_PX = 32_766  # that of OpenCV's `remap`, and far beyond any tile's


class Assignment(NamedTuple):
    """All that outlines need of a network's maps, in three bytes a pixel. Seeds are in order of row and column.

    Args:
        seed_y, seed_x: the row and column of each of the N seeds.
        centre_logits: the centre map at each seed, before it is smoothed.
        type_probabilities: types × N, the means over each seed's nucleus. A model without types gives no rows.
        labels: H×W, the seed that each pixel points to, numbered from 1, or 0 if none is in reach. The background's
            pixels have labels too. It is uint16, or int32 if the seeds are too many for that.
        foreground: H×W uint8, the foreground's logit, with its threshold at `EDGE_LEVEL` and `LEVELS_PER_LOGIT`.
    """

    seed_y: np.ndarray
    seed_x: np.ndarray
    centre_logits: np.ndarray
    type_probabilities: np.ndarray
    labels: np.ndarray
    foreground: np.ndarray


def foreground_levels(logits: np.ndarray, threshold: float) -> np.ndarray:
    """The H×W float32 `logits` as `Assignment.foreground`."""
    offset = EDGE_LEVEL - LEVELS_PER_LOGIT * threshold
    return cv2.addWeighted(logits, LEVELS_PER_LOGIT, logits, 0, offset, dtype=cv2.CV_8U)


def find_seeds(logits: np.ndarray, threshold: float, radius: int, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the smoothed centre map's peaks, in or beside the cells that `tissue` flags.

    A flat peak would shred its nucleus among several seeds, so one that touches an earlier peak is dropped.
    """
    heat = cv2.GaussianBlur(logits, (3, 3), 0)
    highest = cv2.dilate(heat, np.ones((2 * radius + 1,) * 2, np.uint8))
    is_peak = np.zeros((heat.shape[0] + 1, heat.shape[1] + 2), bool)  # with a margin above and at both sides
    np.equal(heat, highest, out=is_peak[1:, 1:-1])
    y, x = np.divmod(np.flatnonzero(is_peak) - is_peak.shape[1] - 1, is_peak.shape[1])
    touches_earlier = is_peak[y + 1, x] | is_peak[y, x] | is_peak[y, x + 1] | is_peak[y, x + 2]
    is_seed = (heat[y, x] > threshold) & ~touches_earlier
    y, x = y[is_seed], x[is_seed]
    near_tissue = cv2.dilate(tissue.astype(np.uint8), np.ones((3, 3), np.uint8))[y // CELL, x // CELL] > 0
    return y[near_tissue], x[near_tissue]


@cache
def disc_steps(radius: float) -> np.ndarray:
    """The steps (down, right) that stay within `radius`, the longest first."""
    steps = product(range(-int(radius), int(radius) + 1), repeat=2)
    return np.array(sorted((step for step in steps if math.hypot(*step) <= radius), key=lambda s: -math.hypot(*s)))


def label_pixels(
    offset_x: np.ndarray, offset_y: np.ndarray, seed_y: np.ndarray, seed_x: np.ndarray, reach: float
) -> np.ndarray:
    """`Assignment.labels`. Offsets are rounded to whole pixels, and one that leaves the maps stops at their edge."""
    (height, width), margin = offset_x.shape, int(reach)
    if max(height, width) > _MAX_SIDE_PX:
        raise StainsegError(
            f"maps of {height}×{width} pixels are too long to decode at once; use Analyzer, which tiles"
        )
    stride = width + 2 * margin
    nearest = np.zeros((height + 2 * margin, stride), np.uint16 if len(seed_y) < 2**16 else np.int32)
    # All seeds stamp their discs together, from the rim inwards, so that each place keeps its nearest seed.
    places = (disc_steps(reach) @ (stride, 1))[:, None] + ((seed_y + margin) * stride + seed_x + margin)
    nearest.reshape(-1)[places.ravel()] = np.tile(np.arange(1, len(seed_y) + 1, dtype=nearest.dtype), len(places))
    steps = cv2.merge([cv2.multiply(offset, OFFSET_UNIT, dtype=cv2.CV_16S) for offset in (offset_x, offset_y)])
    within = nearest[margin : margin + height, margin : margin + width]
    return cv2.remap(within, steps, None, cv2.INTER_NEAREST | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)


def mean_type_probabilities(
    logits: np.ndarray, labels: np.ndarray, foreground: np.ndarray, seed_y: np.ndarray, seed_x: np.ndarray
) -> np.ndarray:
    """`Assignment.type_probabilities`, from types × H/4 × W/4 logits.

    The mean is over a nucleus's pixels in every second row and column. Its seed counts for next to nothing, and so
    decides only for a sliver that lies between those.
    """
    owners = labels[::2, ::2].copy()  # copies, as NumPy is slow on arrays with gaps
    sampled = np.flatnonzero(foreground[::2, ::2].copy() > int(EDGE_LEVEL))
    owner = np.append(owners.take(sampled), np.arange(1, len(seed_y) + 1))
    places = np.append(sampled, seed_y // 2 * owners.shape[1] + seed_x // 2).astype(np.int32)
    rows, per_block = places // owners.shape[1], TYPE_STRIDE // 2
    blocks = rows // per_block * logits.shape[2] + (places - rows * owners.shape[1]) // per_block
    odds = logits.reshape(len(logits), -1).take(blocks, axis=1)
    odds -= odds.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    odds[:, len(sampled) :] *= SEED_WEIGHT
    totals = np.stack([np.bincount(owner, one_type)[1:] for one_type in odds])
    return totals / totals.sum(axis=0)
