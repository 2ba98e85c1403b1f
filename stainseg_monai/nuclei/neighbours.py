"""Distances between nuclei, found across the borders of tiles as they stream past. All lengths are in µm."""

from collections import deque
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import cv2
import numpy as np

MAX_NEIGHBOUR_UM = 400.0  # it bounds how many tiles must wait
CONTACT_UM = 20.0
_SEED_TO_CENTROID_UM = 50.0  # so far can a centroid lie outside the tile that owns it
_EXACT_KD_TREE = {"algorithm": 4}  # OpenCV's, since importing SciPy's takes longer than analysing a tile

Payload = TypeVar("Payload")


class Neighbours(NamedTuple):
    """For each nucleus of a tile, the distance to the nearest other one, and whether a marked one is in contact."""

    nearest_um: np.ndarray
    has_marked_contact: np.ndarray


class _Points(NamedTuple):
    centroids: np.ndarray
    is_marked: np.ndarray
    extent: list[float]  # the left, top, right and bottom of the centroids
    row_top: float

    def grown(self, margin: float) -> tuple[float, float, float, float]:
        left, top, right, bottom = self.extent
        return left - margin, top - margin, right + margin, bottom + margin


class Surroundings(NamedTuple):
    """One tile's points, and those of every tile that may hold a neighbour, itself included. It can be pickled."""

    own: _Points
    near: list[_Points]

    def search(self) -> Neighbours:
        centroids = self.own.centroids
        others, is_marked = self._within(CONTACT_UM)
        nearest = _distances(centroids, others, rank=2)  # the nearest of all is the nucleus itself
        # Only a nucleus near the rim can have a nearer neighbour beyond those.
        left, top, right, bottom = self.own.extent
        x, y = centroids.T
        to_rim = np.minimum(np.minimum(x - left, right - x), np.minimum(y - top, bottom - y))
        if (is_unsure := nearest > to_rim + CONTACT_UM).any():
            further, _ = self._within(min((nearest - to_rim).max() + 1, MAX_NEIGHBOUR_UM))
            nearest[is_unsure] = _distances(centroids[is_unsure], further, rank=2)
        in_contact = self.own.is_marked.copy()
        in_doubt = np.flatnonzero(~in_contact & (nearest <= CONTACT_UM))
        marked = others.compress(is_marked, axis=0)
        in_contact[in_doubt] = _distances(centroids.take(in_doubt, axis=0), marked, rank=1) <= CONTACT_UM
        return Neighbours(np.where(nearest <= MAX_NEIGHBOUR_UM, nearest, np.nan), in_contact)

    def _within(self, margin: float) -> tuple[np.ndarray, np.ndarray]:
        """The centroids within `margin` of the box around the tile's own, and their marks."""
        left, top, right, bottom = self.own.grown(margin)
        centroids = np.concatenate([points.centroids for points in self.near])
        x, y = centroids.T.copy()
        inside = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
        return centroids.take(inside, axis=0), np.concatenate([points.is_marked for points in self.near]).take(inside)


class NeighbourSearch(Generic[Payload]):
    """Holds each tile back until no later tile can have a neighbour for it, which is for about one row of tiles."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Payload, _Points]] = deque()
        self._known: deque[_Points] = deque()

    def add(
        self, payload: Payload, centroids: np.ndarray, is_marked: np.ndarray, tile: np.ndarray
    ) -> Iterator[tuple[Payload, Surroundings]]:
        """Take the next tile, row by row, and yield those that are now complete. Tiles without nuclei are dropped.

        Args:
            payload: is handed back with the tile's surroundings, which any worker can then search.
            centroids: N×2 (x, y).
            is_marked: flags the nuclei whose contact is of interest, such as the immune ones.
            tile: the left, top, right and bottom of the tile's interior.
        """
        if len(centroids):
            extent = [float(extreme(along)) for extreme in (np.min, np.max) for along in centroids.T]
            points = _Points(centroids, is_marked, extent, tile[1])
            self._waiting.append((payload, points))
            self._known.append(points)
        _, top, right, bottom = tile - (MAX_NEIGHBOUR_UM + _SEED_TO_CENTROID_UM)
        while self._waiting:
            _, _, last_x, last_y = self._waiting[0][1].extent
            # Later tiles lie either in later rows, or in this row and further right.
            if not (last_y < top or (last_y < bottom and last_x < right)):
                return
            yield self._complete_first()

    def finish(self) -> Iterator[tuple[Payload, Surroundings]]:
        while self._waiting:
            yield self._complete_first()

    def _complete_first(self) -> tuple[Payload, Surroundings]:
        payload, own = self._waiting.popleft()
        left, top, right, bottom = own.grown(MAX_NEIGHBOUR_UM)
        near = [
            points
            for points in self._known
            if points.extent[0] <= right
            and points.extent[1] <= bottom
            and points.extent[2] >= left
            and points.extent[3] >= top
        ]
        while self._known[0].extent[3] < own.row_top - MAX_NEIGHBOUR_UM - _SEED_TO_CENTROID_UM:
            self._known.popleft()
        return payload, Surroundings(own, near)


def _distances(points: np.ndarray, others: np.ndarray, rank: int) -> np.ndarray:
    """From each point to its nearest of `others`, or with a `rank` of 2 its second nearest; infinite without one."""
    if len(others) < rank or not len(points):
        return np.full(len(points), np.inf)
    origin = points[0]  # near which float32 is precise enough
    stored = (others - origin).astype(np.float32)
    tree = cv2.flann.Index(stored, _EXACT_KD_TREE)
    found, _ = tree.knnSearch((points - origin).astype(np.float32), rank, params={"checks": -1})
    return np.hypot(*(others.take(found[:, -1], axis=0) - points).T)
