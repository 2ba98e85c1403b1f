"""The four maps that every network predicts, made from instance labels."""

import cv2
import numpy as np

FOREGROUND, CENTRE, OFFSET_X, OFFSET_Y = range(4)
NUCLEI_CHANNEL_NAMES = ("nucleus", "centre", "offset_x", "offset_y")
ANNOTATED = 4  # the targets' extra channel
OFFSET_UNIT = 8.0  # network pixels; keeps offsets near the size of the other outputs
SUPERSAMPLING = 2  # labels are this much finer than the maps, so that edges fall between pixels


def training_targets(labels: np.ndarray) -> np.ndarray:
    """5×H×W float32 from (2H)×(2W) ids: foreground share, centre heat, offsets to the centre, and annotated."""
    size = labels.shape[1] // SUPERSAMPLING, labels.shape[0] // SUPERSAMPLING
    targets = np.zeros((5, size[1], size[0]), np.float32)
    targets[FOREGROUND] = cv2.resize((labels > 0).astype(np.float32), size, interpolation=cv2.INTER_AREA)
    coarse = labels[::SUPERSAMPLING, ::SUPERSAMPLING]
    targets[ANNOTATED] = coarse >= 0

    # A pixel on an edge takes the id of a nucleus that it touches, so that upsampled offsets hold up to the edge.
    touched = np.maximum(np.maximum(labels[1::2, ::2], labels[::2, 1::2]), labels[1::2, 1::2])
    coarse = np.where(coarse > 0, coarse, touched)
    y, x = np.nonzero(coarse > 0)
    ids = coarse[y, x]
    share = targets[FOREGROUND, y, x]
    area = np.maximum(np.bincount(ids, share), 1e-6)
    to_x = (np.bincount(ids, share * x) / area)[ids] - x
    to_y = (np.bincount(ids, share * y) / area)[ids] - y
    spread = np.maximum(0.4 * np.sqrt(area / np.pi), 1.3)[ids]
    targets[CENTRE, y, x] = np.exp(-(to_x**2 + to_y**2) / (2 * spread**2))
    targets[OFFSET_X, y, x] = to_x / OFFSET_UNIT
    targets[OFFSET_Y, y, x] = to_y / OFFSET_UNIT
    return targets
