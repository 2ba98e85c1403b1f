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
    x, y = (np.arange(along.min(), along.max() + 1) for along in steps.T)
    digits = len(str(np.abs([x[0], x[-1], y[0], y[-1]]).max() // STEPS_PER_PIXEL))
    table = np.concatenate([_texts(x, digits, b",[", b""), _texts(y, digits, b",", b"]")])
    steps[:, 0] -= x[0]
    steps[:, 1] -= y[0] - len(x)
    text = table.take(steps).view(np.uint8)
    text[nuclei.ring_starts + np.arange(len(nuclei)), 0] = ord("\n")  # in place of the comma before a ring
    return text.tobytes().translate(None, b"\0").split(b"\n")[1:]


def _texts(steps: np.ndarray, digits: int, before: bytes, after: bytes) -> np.ndarray:
    """Each coordinate, given in steps, between two pieces of punctuation."""
    whole = np.abs(steps) // STEPS_PER_PIXEL
    numbers = orjson.dumps(np.arange(whole.min(), whole.max() + 1), option=orjson.OPT_SERIALIZE_NUMPY)
    texts = np.empty(len(steps), [("start", "S3"), ("whole", f"S{digits}"), ("end", "S4")])
    texts["start"] = np.where(steps < 0, before + b"-", before)
    texts["whole"] = np.array(numbers[1:-1].split(b","), f"S{digits}").take(whole - whole.min())
    texts["end"] = np.array([fraction + after for fraction in _FRACTIONS]).take(np.abs(steps) % STEPS_PER_PIXEL)
    return texts.view(f"S{texts.itemsize}")
