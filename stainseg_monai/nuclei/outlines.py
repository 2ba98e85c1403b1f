"""Trace every outline at once from runs of pixels, with no loop over nuclei or pixels.

Runs that simply lie one under another form a stack, and most nuclei are a single stack. An outline goes clockwise:
down the right side of a stack, or up its left side, with a vertex at the end of each run. It then follows the line
between two rows to the next side, with a vertex halfway. So a ring never touches itself, and it encloses just the
centres of its own pixels.

A worked example, for a nucleus of the three runs A, B and C, each a stack of its own:

        0   1   2   3   x
      0 +-a-+   +-e-+
        l A b   d B f
      1 k   +-c-+   g
        j C C C C C h
      2 +-----i-----+
      y

1. `_stacks` finds where the stacks begin. A row with two runs ends a stack, so here there are three.
2. `_successors` links the sides. Along each line between rows, the first side to end there leads to the first that
   begins there, the second to the second, and so on. At y = 1, the sides j, b and f end, and l, d and h begin.
3. `_rings` gives each side the lowest-numbered side of its ring, and the number of steps to it. That sorts the sides
   into rings, and each ring into order.
4. A ring's area is the x of its right sides less the x of its left sides: (1 + 3 + 3) - (0 + 2 + 0) = 5. A hole runs
   the other way round, so its area is negative. Each label keeps its largest ring, which drops stray pieces and fills
   holes.
"""

import numpy as np

from stainseg_monai.nuclei.instances import Nuclei, ranges
from stainseg_monai.nuclei.runs import Runs


def trace(bordered: np.ndarray, min_pixels: float = 0) -> tuple[Nuclei, np.ndarray]:
    """`trace_runs` for a contiguous label map with one extra pixel of background on every side."""
    return trace_runs(Runs.of_labels(bordered), min_pixels)


def trace_runs(runs: Runs, min_pixels: float = 0) -> tuple[Nuclei, np.ndarray]:
    """Each label's largest piece with its holes filled, and the labels of those that reach `min_pixels`."""
    if not len(runs.label):
        return Nuclei.none(), np.zeros(0, np.intp)
    by_label = np.argsort(runs.label, kind="stable")
    label, y, left, right = (part.take(by_label) for part in runs)
    first, last = _stacks(label, y, left, right)

    # The stacks' right sides come first, and then their left sides.
    side_label, heights = np.tile(label[first], 2), np.tile(last + 1 - first, 2)
    begins = np.concatenate([right[first], left[last]]), np.concatenate([y[first], y[last] + 1])
    ends = np.concatenate([right[last], left[first]]), np.concatenate([y[last] + 1, y[first]])
    successor = _successors(side_label, begins, ends)
    head, steps_to_head = _rings(successor)
    areas = np.bincount(head, np.concatenate([np.add.reduceat(right, first), -np.add.reduceat(left, first)]))
    kept = _largest_rings(np.flatnonzero(steps_to_head == 0), areas, side_label, min_pixels)
    if not len(kept):
        return Nuclei.none(), np.zeros(0, np.intp)
    owner = np.full(len(head), -1)
    owner[kept] = np.arange(len(kept))
    owner = owner[head]
    sides = np.flatnonzero(owner >= 0)
    sides = sides[np.argsort((owner[sides] << 32) - steps_to_head[sides], kind="stable")]

    # The right ends of all runs going down, then their left ends going up, and room for a vertex after each side.
    counts = heights[sides] + 1
    along = ranges(np.concatenate([first, 2 * len(y) - 1 - last])[sides], counts)
    vertices = np.concatenate([np.stack([right, y]), np.stack([left, y])[:, ::-1]], axis=1).take(along, 1, mode="clip")
    vertices = vertices + np.array([[0], [0.5]])
    vertices[:, np.cumsum(counts) - 1] = (ends[0] + begins[0][successor])[sides] / 2, ends[1][sides]

    # Along a row, the left and right sides of one ring take turns.
    is_right, is_left = np.repeat(owner >= 0, heights).reshape(2, -1)
    left = left[is_left]
    nucleus = np.repeat(owner[len(first) :].astype(np.int32), heights[len(first) :])[is_left]
    filled = np.stack([nucleus, y[is_left], left, right[is_right] - left]).T
    ring_sizes = np.bincount(owner[sides], counts).astype(np.intp)
    return Nuclei(vertices.T, ring_sizes, filled), side_label[kept].astype(np.intp)


def _stacks(label: np.ndarray, y: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last run of each stack. Its runs are alone in their rows, and each overlaps the one above."""
    is_same, down = label[1:] == label[:-1], np.diff(y)
    goes_on = is_same & (down == 1) & (left[1:] < right[:-1]) & (left[:-1] < right[1:])
    leaves_row = ~is_same | (down != 0)
    goes_on[1:] &= leaves_row[:-1]
    goes_on[:-1] &= leaves_row[1:]
    last = np.append(np.flatnonzero(~goes_on), len(y) - 1)
    return np.append(0, last[:-1] + 1), last


def _successors(
    label: np.ndarray, begins: tuple[np.ndarray, np.ndarray], ends: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """The side that follows each side. Right sides win ties, which parts pixels that share only a corner."""
    (left, top), (right, bottom) = np.min([begins, ends], axis=(0, 2)), np.max([begins, ends], axis=(0, 2)) + 1
    ending, beginning = (
        np.argsort((label.astype(np.int64) * (bottom - top) + y) * (right - left) + x, kind="stable")
        for x, y in (ends, begins)
    )
    successor = np.empty(len(label), np.intp)
    successor[ending] = beginning
    return successor


def _rings(successor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each side, the lowest side of its ring and the steps to it, by doubling the look-ahead."""
    best = np.arange(len(successor), dtype=np.int64) << 32  # the side in the high half, the steps in the low
    jump, reach = successor, 1
    while True:
        further = best.take(jump) + reach
        if not (further < best).any():
            return best >> 32, best & 0xFFFFFFFF
        np.minimum(best, further, out=best)
        jump, reach = jump.take(jump), reach * 2


def _largest_rings(heads: np.ndarray, areas: np.ndarray, label: np.ndarray, min_pixels: float) -> np.ndarray:
    """The head of each label's largest ring, in order of label, if it is large enough."""
    heads = heads[areas[heads] >= max(min_pixels, 1)]
    heads = heads[np.lexsort((-areas[heads], label[heads]))]
    return heads[np.diff(label[heads], prepend=0) != 0]
