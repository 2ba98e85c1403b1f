"""Reduce pixels to the cells of the network's grid, which are the unit in which tissue is judged."""

import cv2
import numpy as np

SAMPLES_PER_SIDE = 4  # a cell's colour is judged from 4×4 samples
NEIGHBOURS = np.ones((3, 3), np.uint8)


def halved(image: np.ndarray) -> np.ndarray:
    """Averaged over 2×2 pixels. OpenCV does this much faster than any other reduction."""
    return cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)


def cell_means(samples: np.ndarray, per_side: int = SAMPLES_PER_SIDE) -> np.ndarray:
    """The mean of each cell, from an image that has `per_side` samples along a cell's side."""
    size = samples.shape[1] // per_side, samples.shape[0] // per_side
    return cv2.resize(samples.astype(np.float32, copy=False), size, interpolation=cv2.INTER_AREA)
