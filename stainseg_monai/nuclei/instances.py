"""A set of nuclei, held as flat arrays so that no step loops over them in Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from stainseg_monai.core.geometry import Box

_FROM_RUNS = ("run_starts", "pixel_counts", "centroids")


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined end to end."""
    joined = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    joined += np.arange(len(joined))
    return joined


def next_in_ring(ring_sizes: np.ndarray) -> np.ndarray:
    """For rings that lie end to end, the index of the vertex that follows each vertex."""
    ends = np.cumsum(ring_sizes)
    following = np.arange(1, ring_sizes.sum() + 1)
    following[ends - 1] = ends - ring_sizes
    return following


@dataclass(frozen=True)
class Nuclei:
    """Outlines with named attributes. The pixel in row y and column x covers x..x+1 and y..y+1.

    Args:
        vertices: V×2 (x, y) coordinates, one ring after another. A ring does not repeat its first vertex.
        ring_sizes: the number of vertices of each of the N nuclei.
        runs: R×4 int32 (nucleus, y, x, length), the nuclei's horizontal runs of pixels, sorted by nucleus.
        attributes: an array of N values under each name. The decoder gives `confidence`, and for a model with types
            also `type`, an index into `ModelSpec.types`, and `type_confidence`.
    """

    vertices: np.ndarray
    ring_sizes: np.ndarray
    runs: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def none(cls) -> "Nuclei":
        return cls(np.zeros((0, 2)), np.zeros(0, np.intp), np.zeros((0, 4), np.int32))

    @classmethod
    def joined(cls, parts: Sequence["Nuclei"]) -> "Nuclei":
        """One set from several, which must have the same attributes unless they are empty."""
        if not (parts := [part for part in parts if len(part)]):
            return cls.none()
        firsts = np.cumsum([0, *map(len, parts[:-1])])
        return cls(
            np.concatenate([part.vertices for part in parts]),
            np.concatenate([part.ring_sizes for part in parts]),
            np.concatenate(
                [part.runs + np.array([first, 0, 0, 0], np.int32) for part, first in zip(parts, firsts, strict=True)]
            ),
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0].attributes},
        )

    def __getitem__(self, name: str) -> np.ndarray:
        """The attribute of that name. An empty set has every attribute."""
        return self.attributes[name] if len(self) else np.zeros(0, np.intp)

    @property
    def types(self) -> np.ndarray:
        """The attribute `type`, or zeros for nuclei that have none."""
        return self.attributes.get("type", np.zeros(len(self), np.intp))

    def with_attributes(self, **attributes: np.ndarray) -> "Nuclei":
        return self._with_same_pixels(attributes={**self.attributes, **attributes})

    def with_rings(self, vertices: np.ndarray, ring_sizes: np.ndarray) -> "Nuclei":
        return self._with_same_pixels(vertices=vertices, ring_sizes=ring_sizes)

    def _with_same_pixels(self, **changes: Any) -> "Nuclei":
        """A changed copy, which keeps what has been computed from the runs."""
        copy = replace(self, **changes)
        vars(copy).update({name: vars(self)[name] for name in _FROM_RUNS if name in vars(self)})
        return copy

    def __len__(self) -> int:
        return len(self.ring_sizes)

    @cached_property
    def ring_starts(self) -> np.ndarray:
        return np.cumsum(self.ring_sizes) - self.ring_sizes

    @cached_property
    def run_starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.runs[:, 0], prepend=np.int32(-1)) > 0)

    @cached_property
    def pixel_counts(self) -> np.ndarray:
        return np.add.reduceat(self.runs[:, 3], self.run_starts)

    @property
    def closed_order(self) -> np.ndarray:
        """Indices into `vertices` that run through each ring and back to its first vertex."""
        order = ranges(self.ring_starts, self.ring_sizes + 1)
        order[np.cumsum(self.ring_sizes + 1) - 1] = self.ring_starts
        return order

    def closed_rings(self) -> list[np.ndarray]:
        """Each outline as an n×2 array that ends on its first vertex."""
        closed, edges = self.vertices[self.closed_order], [0, *np.cumsum(self.ring_sizes + 1).tolist()]
        return [closed[start:end] for start, end in pairwise(edges)]

    def rings(self) -> list[np.ndarray]:
        """Each outline as an n×2 array that does not repeat its first vertex."""
        return np.split(self.vertices, self.ring_starts[1:]) if len(self) else []

    def polygons(self, keep: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The outlines, or those that `keep` selects, as shapely polygons."""
        sizes = self.ring_sizes[keep]
        vertices = self.vertices[ranges(self.ring_starts[keep], sizes)]
        return shapely.polygons(shapely.linearrings(vertices, indices=np.repeat(np.arange(len(sizes)), sizes)))

    def outlines_only(self) -> "Nuclei":
        """The outlines and types, which take a fraction of the memory of the rest."""
        return Nuclei(self.vertices, self.ring_sizes, np.zeros((0, 4), np.int32), {"type": self.types})

    def shifted(self, x: int, y: int) -> "Nuclei":
        runs = self.runs + np.array([0, y, x, 0], np.int32)
        return Nuclei(self.vertices + np.array([x, y]), self.ring_sizes, runs, self.attributes)

    def chosen(self, keep: np.ndarray) -> "Nuclei":
        """The nuclei whose flag in `keep` is set."""
        runs = self.runs.T.compress(keep[self.runs[:, 0]], axis=1).T
        runs[:, 0] = np.cumsum(keep)[runs[:, 0]] - 1
        attributes = {name: values[keep] for name, values in self.attributes.items()}
        return Nuclei(self.vertices[np.repeat(keep, self.ring_sizes)], self.ring_sizes[keep], runs, attributes)

    @cached_property
    def centroids(self) -> tuple[np.ndarray, np.ndarray]:
        _, y, x, length = self.runs.T
        across, down = (
            np.add.reduceat(np.multiply(twice, length, dtype=float), self.run_starts)
            for twice in (2 * x + length, 2 * y + 1)
        )
        return across / (2 * self.pixel_counts), down / (2 * self.pixel_counts)

    def pixels(self, box: Box) -> np.ndarray:
        """Each nucleus's pixels in turn, as flat indices into an array that covers `box`, which must hold them all."""
        _, y, x, length = self.runs.T
        return ranges((y - box.top).astype(np.intp) * box.width + x - box.left, length)

    def paint(self, canvas: np.ndarray, box: Box, first_id: int = 1) -> None:
        """Write consecutive ids into the contiguous `canvas`, which covers `box`."""
        nucleus, y, x, length = self.runs.T
        left = np.maximum(x, box.left)
        length = (np.minimum(x + length, box.right) - left).clip(0) * ((y >= box.top) & (y < box.bottom))
        order = np.argsort(length.astype(np.min_scalar_type(length.max(initial=0))), kind="stable")
        starts = ((y - box.top).astype(np.intp) * box.width + (left - box.left)).take(order)
        ids, ends = (
            nucleus.take(order).astype(canvas.dtype) + canvas.dtype.type(first_id),
            np.cumsum(np.bincount(length)),
        )
        # All runs of one length at once, each copied as a single item. Long ones go first, so that a nucleus enclosed
        # by another stays visible.
        for size in (np.flatnonzero(np.diff(ends))[::-1] + 1).tolist():
            same, run_type = slice(ends[size - 1], ends[size]), np.dtype((np.void, size * canvas.itemsize))
            run_at = np.ndarray(canvas.size - size + 1, run_type, canvas, strides=(canvas.itemsize,))
            run_at[starts[same]] = ids[same].repeat(size).view(run_type)

    def labels(self, box: Box) -> np.ndarray:
        canvas = np.zeros(box.shape, np.int32)
        self.paint(canvas, box)
        return canvas
