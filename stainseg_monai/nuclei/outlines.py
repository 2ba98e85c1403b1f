"""Trace every outline in a label map at once, with no loop over nuclei or pixels.

An edge is a pixel's side that faces another id, directed clockwise around its pixel. Each edge has one successor, so
the edges fall into rings. Outlines join the midpoints of the edges. No two edges share a midpoint, so a ring never
touches itself, and it encloses just the centres of its own pixels.

A worked example, for a nucleus of three pixels A, B and C:

        0   1   2   x
      0 +-a-+
        h A b
      1 +   +-c-+
        g B   C d
      2 +-f-+-e-+
      y

1. `_edges` finds the eight edges a to h, and each one's successor from the two pixels ahead of it. If the pixel
   straight ahead is not the nucleus's, the ring turns right around the same pixel (a to b). If it is, and so is the
   pixel beside it on the outer side, the ring turns left (b to c). Otherwise it goes straight on (e to f).
2. `_rings` gives each edge the lowest-numbered edge of its ring, here a, and the number of steps to it. That sorts
   the edges into rings, and each ring into order.
3. A ring's area is the x of its right edges less the x of its left edges: (1 + 2) - (0 + 0) = 3. A hole runs the other
   way round, so its area is negative. Each id keeps its largest ring, which drops stray pieces and fills holes.
4. Midpoints on a straight line are dropped. Here b and c lie on the line from a to d, which leaves the vertices
   a (0.5, 0), d (2, 1.5), e (1.5, 2), f (0.5, 2), g (0, 1.5) and h (0, 0.5).
5. `_runs` pairs left with right edges, h with b and g with d, to give the runs of pixels inside the ring.
"""

import numpy as np

from stainseg_monai.nuclei.instances import Nuclei, ranges

_TOP, _RIGHT, _BOTTOM, _LEFT = range(4)
_MIDPOINT = np.array([[0.5, 0.0], [1.0, 0.5], [0.5, 1.0], [0.0, 0.5]])


def trace(bordered: np.ndarray, min_pixels: float = 0) -> tuple[Nuclei, np.ndarray]:
    """Each id's largest piece with its holes filled, and the ids of those that reach `min_pixels`.

    `bordered` is a contiguous label map with one extra pixel of background on every side.
    """
    width = bordered.shape[1]
    flat = bordered.reshape(-1)
    pixel, side, successor, turn = _edges(flat, width)
    if not len(pixel):
        return Nuclei.none(), np.zeros(0, np.intp)
    head, steps_to_head = _rings(successor)

    # Along a row a ring starts at a left edge and ends at a right one; for a hole that sum is negative.
    signed_x = np.array([0, 1, 0, -1])[side] * pixel + (side == _RIGHT)
    heads = np.flatnonzero(steps_to_head == 0)
    area = np.bincount(head, signed_x)[heads]
    by_size = np.lexsort((-area, flat[pixel[heads]]))
    ids, largest = np.unique(flat[pixel[heads[by_size]]], return_index=True)
    large_enough = area[by_size[largest]] >= max(min_pixels, 1)
    ids, kept = ids[large_enough], heads[by_size[largest[large_enough]]]

    sizes = np.bincount(head)
    starts = np.cumsum(sizes) - sizes
    in_order = np.empty_like(head)
    in_order[starts[head] + sizes[head] - 1 - steps_to_head] = np.arange(len(head))
    edges = in_order[ranges(starts[kept], sizes[kept])]
    nucleus = np.repeat(np.arange(len(kept)), sizes[kept])

    # A midpoint is on a straight line if the turns before and after it cancel.
    turn_before = np.empty_like(turn)
    turn_before[successor] = turn
    is_corner = (turn + turn_before)[edges] != 0
    corners = edges.compress(is_corner)
    y, x = np.divmod(pixel[corners], width)
    vertices = np.stack([x - 1, y - 1], axis=1) + _MIDPOINT.take(side[corners], axis=0)
    ring_sizes = np.bincount(nucleus.compress(is_corner), minlength=len(kept))
    runs = _runs(nucleus, pixel[edges], side[edges], bordered.shape)
    return Nuclei(vertices, ring_sizes, runs), ids.astype(np.intp)


def _edges(flat: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each edge's pixel, side and successor, and the turn towards that successor: 1 right, 0 none, -1 left."""
    above = np.flatnonzero(flat[:-width] != flat[width:])
    before = np.flatnonzero(flat[:-1] != flat[1:])
    by_side = [pixels.compress(flat.take(pixels) > 0) for pixels in (above + width, before, above, before + 1)]
    pixel = np.concatenate(by_side)
    counts = [len(pixels) for pixels in by_side]
    side = np.repeat(np.arange(4), counts)

    # By arithmetic, as a choice for each edge would defeat the processor's branch prediction.
    forward, outward = np.repeat([1, width, -1, -width], counts), np.repeat([-width, 1, width, -1], counts)
    own, ahead = flat.take(pixel), pixel + forward
    goes_on = flat.take(ahead) == own
    turns_left = goes_on & (flat.take(ahead + outward) == own)
    turn = 1 - goes_on.view(np.int8) - turns_left.view(np.int8)
    next_pixel = pixel + forward * goes_on + outward * turns_left
    # Successors are a permutation of the sorted edges, so an edge's rank among them is its successor's index.
    successor = np.empty_like(pixel)
    successor[np.argsort(((side + turn) & 3) * len(flat) + next_pixel, kind="stable")] = np.arange(len(pixel))
    return pixel, side, successor, turn


def _rings(successor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each edge, the lowest edge of its ring and the steps to it, by doubling the look-ahead."""
    best = np.arange(len(successor), dtype=np.int64) << 32  # the edge in the high half, the steps in the low
    jump, reach = successor, 1
    while True:
        further = best.take(jump) + reach
        if not (further < best).any():
            return best >> 32, best & 0xFFFFFFFF
        np.minimum(best, further, out=best)
        jump, reach = jump.take(jump), reach * 2


def _runs(nucleus: np.ndarray, pixel: np.ndarray, side: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    size = shape[0] * shape[1]
    key = nucleus * size + pixel
    first, last = np.sort(key.compress(side == _LEFT)), np.sort(key.compress(side == _RIGHT))
    owner, start = np.divmod(first, size)
    y, x = np.divmod(start, shape[1])
    return np.stack([owner, y - 1, x - 1, last - first + 1], axis=1)
