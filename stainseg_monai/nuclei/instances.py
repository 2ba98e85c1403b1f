"""A set of nuclei, held as flat arrays so that no step loops over them in Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
    """Outlines with named attributes. The pixel in row y and column x covers x..x+1 and y..y+1.

    Args:
        vertices: V×2 (x, y) coordinates, one ring after another. A ring does not repeat its first vertex.
        ring_sizes: the number of vertices of each of the N nuclei.
        runs: R×4 (nucleus, y, x, length), the horizontal runs of pixels inside the rings, sorted by nucleus.
        attributes: an array of N values under each name. The decoder gives `confidence`, and for a model with types
            also `type`, an index into `ModelSpec.types`, and `type_confidence`.
    """

    vertices: np.ndarray
    ring_sizes: np.ndarray
    runs: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def none(cls) -> "Nuclei":
        return cls(np.zeros((0, 2)), np.zeros(0, np.intp), np.zeros((0, 4), np.intp))

    def __getitem__(self, name: str) -> np.ndarray:
        """The attribute of that name. An empty set has every attribute."""
        return self.attributes[name] if len(self) else np.zeros(0, np.intp)

    @property
    def confidence(self) -> np.ndarray:
        return self["confidence"]

    def with_attributes(self, **attributes: np.ndarray) -> "Nuclei":
        return replace(self, attributes={**self.attributes, **attributes})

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
        return Nuclei(self.vertices + np.array([x, y]), self.ring_sizes, runs, self.attributes)

    def chosen(self, keep: np.ndarray) -> "Nuclei":
        """The nuclei whose flag in `keep` is set."""
        runs = self.runs[keep[self.runs[:, 0]]]
        runs[:, 0] = np.cumsum(keep)[runs[:, 0]] - 1
        attributes = {name: values[keep] for name, values in self.attributes.items()}
        return Nuclei(self.vertices[np.repeat(keep, self.ring_sizes)], self.ring_sizes[keep], runs, attributes)

    @cached_property
    def centroids(self) -> tuple[np.ndarray, np.ndarray]:
        nucleus, y, x, length = self.runs.T
        across, down = (np.bincount(nucleus, middle * length, len(self)) for middle in (x + length / 2, y + 0.5))
        return across / self.pixel_counts, down / self.pixel_counts

    def pixels(self, box: Box) -> np.ndarray:
        """Each nucleus's pixels in turn, as flat indices into an array that covers `box`, which must hold them all."""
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
