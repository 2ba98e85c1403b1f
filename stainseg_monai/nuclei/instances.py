"""A set of nuclei, held as flat arrays so that no step loops over them in Python."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stainseg_monai.core.geometry import Box


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined end to end."""
    joined = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    joined += np.arange(len(joined))
    return joined


@dataclass(frozen=True)
class Nuclei:
    """Each nucleus is one ring of vertices, and the horizontal runs of pixels inside that ring.

    The pixel in row y and column x covers x..x+1 and y..y+1.
    """

    vertices: np.ndarray  # V×2 (x, y), ring after ring; a ring does not repeat its first vertex
    ring_sizes: np.ndarray  # N
    runs: np.ndarray  # R×4 (nucleus, y, x, length), in order of nucleus
    confidence: np.ndarray  # N, from 0 to 1

    @classmethod
    def none(cls) -> "Nuclei":
        return cls(np.zeros((0, 2)), np.zeros(0, np.intp), np.zeros((0, 4), np.intp), np.zeros(0))

    def __len__(self) -> int:
        return len(self.ring_sizes)

    @cached_property
    def ring_starts(self) -> np.ndarray:
        return np.cumsum(self.ring_sizes) - self.ring_sizes

    @cached_property
    def pixel_counts(self) -> np.ndarray:
        return np.bincount(self.runs[:, 0], self.runs[:, 3], len(self)).astype(np.intp)

    def closed_rings(self) -> list[np.ndarray]:
        """Each outline as an n×2 array that ends on its first vertex."""
        sizes = self.ring_sizes + 1
        ends = np.cumsum(sizes)
        order = ranges(self.ring_starts, sizes)
        order[ends - 1] = self.ring_starts
        closed = self.vertices[order]
        return [closed[start:end] for start, end in zip((ends - sizes).tolist(), ends.tolist(), strict=True)]

    def shifted(self, x: int, y: int) -> "Nuclei":
        runs = self.runs + np.array([0, y, x, 0])
        return Nuclei(self.vertices + np.array([x, y]), self.ring_sizes, runs, self.confidence)

    def chosen(self, keep: np.ndarray) -> "Nuclei":
        runs = self.runs[keep[self.runs[:, 0]]]
        runs[:, 0] = np.cumsum(keep)[runs[:, 0]] - 1
        return Nuclei(
            self.vertices[np.repeat(keep, self.ring_sizes)], self.ring_sizes[keep], runs, self.confidence[keep]
        )

    @cached_property
    def centroids(self) -> tuple[np.ndarray, np.ndarray]:
        nucleus, y, x, length = self.runs.T
        across, down = (np.bincount(nucleus, middle * length, len(self)) for middle in (x + length / 2, y + 0.5))
        return across / self.pixel_counts, down / self.pixel_counts

    def pixels(self, box: Box) -> np.ndarray:
        """Nucleus after nucleus, flat indices into an array that covers `box`, which must hold them all."""
        _, y, x, length = self.runs.T
        return ranges((y - box.top) * box.width + x - box.left, length)

    def mean(self, per_pixel: np.ndarray) -> np.ndarray:
        """Each nucleus's mean of values given in the order of `pixels`."""
        return np.add.reduceat(per_pixel, np.cumsum(self.pixel_counts) - self.pixel_counts) / self.pixel_counts

    def paint(self, canvas: np.ndarray, box: Box, first_id: int = 1) -> None:
        """Write consecutive ids into the contiguous `canvas`, which covers `box`."""
        # Long runs go first, so that a nucleus enclosed by another stays visible.
        nucleus, y, x, length = self.runs.T.take(np.argsort(~self.runs[:, 3].astype(np.uint16), kind="stable"), axis=1)
        left, right = np.maximum(x, box.left), np.minimum(x + length, box.right)
        length = np.where((y >= box.top) & (y < box.bottom), np.maximum(right - left, 0), 0)
        pixels = ranges((y - box.top) * box.width + left - box.left, length)
        canvas.reshape(-1)[pixels] = np.repeat((nucleus + first_id).astype(canvas.dtype), length)

    def labels(self, box: Box) -> np.ndarray:
        canvas = np.zeros(box.shape, np.int32)
        self.paint(canvas, box)
        return canvas
