"""Outlines as the text of GeoJSON's coordinates.

A tile has some 80,000 coordinates but few distinct ones, so each is looked up in a table of texts of one width. Zero
bytes fill them to that width, and are deleted at the end.
"""

import numpy as np
import orjson

from stainseg_monai.nuclei.contours import STEPS_PER_PIXEL
from stainseg_monai.nuclei.instances import Nuclei

_FRACTIONS = [f"{step / STEPS_PER_PIXEL:g}"[1:].encode() for step in range(STEPS_PER_PIXEL)]


def ring_texts(nuclei: Nuclei) -> list[bytes]:
    """`[x,y],[x,y],…` for each closed ring of `smoothed` nuclei, whose vertices lie on quarters of a pixel."""
    steps = np.rint(nuclei.vertices * STEPS_PER_PIXEL).astype(np.intp).take(nuclei.closed_order, axis=0)
    lowest, highest = ([int(extreme(along)) for along in steps.T] for extreme in (np.min, np.max))
    x, y = (_numbers(low, high) for low, high in zip(lowest, highest, strict=True))
    table = np.concatenate([np.strings.add(b",[", x), np.strings.add(np.strings.add(b",", y), b"]")])
    steps[:, 0] -= lowest[0]
    steps[:, 1] -= lowest[1] - len(x)
    text = table.take(steps).view(np.uint8)
    text[nuclei.ring_starts + np.arange(len(nuclei)), 0] = ord("\n")  # in place of the comma before a ring
    return text.tobytes().translate(None, b"\0").split(b"\n")[1:]


def _numbers(lowest: int, highest: int) -> np.ndarray:
    """The text of every coordinate from `lowest` to `highest` steps."""
    if lowest < 0:
        negative = np.strings.add(b"-", _numbers(max(-highest, 1), -lowest)[::-1])
        return np.concatenate([negative, _numbers(0, highest)]) if highest >= 0 else negative
    whole = np.arange(lowest // STEPS_PER_PIXEL, highest // STEPS_PER_PIXEL + 1)
    digits = np.array(orjson.dumps(whole, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b","))
    return np.strings.add(digits[:, None], _FRACTIONS).ravel()[lowest % STEPS_PER_PIXEL :][: highest + 1 - lowest]
