"""Horizontal runs of the image's pixels, found without ever making a label map of the image's size."""

from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.core.geometry import CELL, Box
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.nuclei.assignment import EDGE_LEVEL


class Runs(NamedTuple):
    """Each run has one label, and covers the columns from `left` to just before `right` in row `y`.

    They are in order of row and column, and two of one label never abut. Coordinates are int32.
    """

    label: np.ndarray
    y: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of_labels(cls, bordered: np.ndarray) -> "Runs":
        """From a contiguous label map with one extra pixel of background on every side."""
        starts, label = _changes(bordered)
        y, x = (place.astype(np.int32) - 1 for place in np.divmod(starts, bordered.shape[1]))
        first = np.flatnonzero(label > 0)
        return cls(label[first], y[first], x[first], x[first + 1])

    @classmethod
    def of_maps(
        cls, labels: np.ndarray, foreground: np.ndarray, is_wanted: np.ndarray, grid: ModelGrid, window: Box
    ) -> "Runs":
        """The image's pixels at which the interpolated foreground is above its threshold, with the labels under them.

        Only the rows are resampled. Along a row, a run ends where the foreground crosses its threshold between two of
        the network's pixels, or halfway between two that have different labels.

        Args:
            labels, foreground: those of an `Assignment`.
            is_wanted: a flag for each label from 0.
            grid: the network's grid over the image.
            window: the box of the image that the maps cover. Runs are in the image's coordinates, and within it.
        """
        size = foreground.shape[1], foreground.shape[0] // CELL * grid.y
        # The exact mode, as the rounding of the others depends on the array's size, and so on the tile size.
        levels = cv2.resize(foreground, size, interpolation=cv2.INTER_LINEAR_EXACT)[: window.height]
        masked = labels.take((2 * np.arange(window.height) + 1) * CELL // (2 * grid.y), axis=0)
        masked *= levels > int(EDGE_LEVEL)
        starts, label = _changes(masked)
        first = np.flatnonzero(is_wanted.take(label))
        label, starts, ends = label.take(first), starts.take(first), starts.take(first + 1)
        width = masked.shape[1]
        y = starts.astype(np.int32) // width
        left, right = (
            np.minimum(_image_columns(levels, at, at.astype(np.int32) - y * width, grid.x), window.width) + window.left
            for at in (starts, ends)
        )
        return cls(label, y + window.top, left, right)._tidied()

    def _tidied(self) -> "Runs":
        """Drop the runs, and close the gaps, that fell between the centres of the image's pixels."""
        filled = np.flatnonzero(self.left < self.right)
        label, y, left, right = (part.take(filled) for part in self)
        is_apart = np.ones(len(filled) + 1, bool)
        is_apart[1:-1] = (left[1:] != right[:-1]) | (label[1:] != label[:-1]) | (y[1:] != y[:-1])
        gaps = np.flatnonzero(is_apart)
        first, last = gaps[:-1], gaps[1:] - 1
        return Runs(label.take(first), y.take(first), left.take(first), right.take(last))


def _changes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat index at which each run starts, the background's included, and its label. The end counts as one."""
    flat, words = labels.reshape(-1), np.zeros(labels.size // 8 + 1, np.uint64)
    is_start = words.view(bool)[: labels.size + 1]
    np.not_equal(flat[1:], flat[:-1], out=is_start[1:-1])
    is_start[:: labels.shape[1]] = True
    # NumPy finds rare flags slowly, so the words of eight flags that hold none are dropped first.
    filled = np.flatnonzero(words != 0)
    within = np.flatnonzero(words.take(filled).view(bool))
    starts = (filled << 3).take(within >> 3) + (within & 7)
    return starts, flat.take(starts[:-1])


def _image_columns(levels: np.ndarray, at: np.ndarray, column: np.ndarray, cell_px: int) -> np.ndarray:
    """The first column of the image after an edge that lies just before the flat indices `at`, in that `column`."""
    before, after = (levels.take(index, mode="clip").astype(np.float32) - EDGE_LEVEL for index in (at - 1, at))
    is_crossing = (before * after < 0) & (column > 0) & (column < levels.shape[1])
    shift = (before + after) * is_crossing / (2 * (before - after) * is_crossing + ~is_crossing)
    # `shift` is in the network's pixels. The rest is in whole numbers, so that it rounds alike anywhere in a tile.
    return (column * cell_px + np.floor(shift * cell_px).astype(np.int32) + CELL // 2) // CELL
