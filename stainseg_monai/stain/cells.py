"""Reduce pixels to the cells of the network's grid, which are the unit in which tissue is judged."""

import cv2
import numpy as np

SAMPLES_PER_SIDE = 4  # a cell's colour is judged from 4×4 samples
NEIGHBOURS = np.ones((3, 3), np.uint8)


def halved(image: np.ndarray) -> np.ndarray:
    """Averaged over 2×2 pixels. OpenCV does this much faster than any other reduction."""
    return cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)


def every_nth(rgb: np.ndarray, step: int) -> np.ndarray:
    """`rgb[::step, ::step]` as a contiguous array. NumPy would copy it three bytes at a time, which is slow."""
    return rgb[::step].take(np.arange(0, rgb.shape[1], step), axis=1)


def cell_means(samples: np.ndarray, per_side: int = SAMPLES_PER_SIDE) -> np.ndarray:
    """The float32 mean of each cell, from an image with `per_side` samples along a cell's side, a power of two."""
    means = samples.astype(np.float32, copy=False)
    for _ in range(per_side.bit_length() - 1):
        means = halved(means)
    return means


def cell_shares(weights: np.ndarray) -> np.ndarray:
    """The same for 4×4 samples a cell that are flags, or uint8 up to 15. In bytes it is as exact, and faster."""
    count = SAMPLES_PER_SIDE**2
    return halved(halved(weights.view(np.uint8) * np.uint8(count))) / np.float32(count)


def planar(rgb: np.ndarray) -> np.ndarray:
    """H×W×3 or N×3 uint8 pixels as int16, with each channel in one block. Tests of colour run faster on these."""
    if not rgb.size:
        return rgb.astype(np.int16)
    planes = np.array(cv2.split(rgb if rgb.ndim == 3 else rgb[None]), np.int16).reshape(3, *rgb.shape[:-1])
    return planes.transpose(*range(1, rgb.ndim), 0)
