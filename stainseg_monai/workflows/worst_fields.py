"""A page with the scores, and pictures of the fields on which each model does worst."""

import base64
from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.io.annotations.fields import FieldLabels
from stainseg_monai.io.templates import template
from stainseg_monai.workflows.nuclei_scores import Comparison, FieldScore

_FIELDS_SHOWN = 6
_CROP_PX, _PICTURE_PX = 384, 768
# Told apart with any colour vision, and each mark has its own shape.
_TRUE, _FOUND, _MISSED, _SPURIOUS, _MISTYPED = (0, 255, 255), (255, 220, 0), (0, 60, 255), (230, 60, 0), (0, 0, 0)


class _Picture(NamedTuple):
    errors_per_nucleus: float
    field: FieldScore
    jpeg: str


class WorstFields:
    """Keeps, for each model, the fields with the largest share of missed, spurious and mistyped nuclei."""

    def __init__(self) -> None:
        self._kept: dict[str, list[_Picture]] = defaultdict(list)

    def offer(
        self, model: str, field: FieldScore, rgb: np.ndarray | None, truth: FieldLabels, found: FieldLabels
    ) -> None:
        kept, errors = self._kept[model], np.concatenate([field.missed, field.spurious, field.mistyped])
        share = len(errors) / max(field.confusion.total(), 1)
        if len(errors) and (len(kept) < _FIELDS_SHOWN or share > kept[-1].errors_per_nucleus):
            kept.append(_Picture(share, field, _picture(field, errors, rgb, truth, found)))
            kept.sort(key=lambda picture: -picture.errors_per_nucleus)
            del kept[_FIELDS_SHOWN:]

    def page(self, comparison: Comparison) -> bytes:
        html = template("workflows/worst_fields.html.j2").render(tables=comparison.shown_tables(), worst=self._kept)
        return html.encode(errors="replace")


def _picture(
    field: FieldScore, errors: np.ndarray, rgb: np.ndarray | None, truth: FieldLabels, found: FieldLabels
) -> str:
    """The part of the field that has the most errors, enlarged, as a JPEG in base 64."""
    cells, counts = np.unique(errors // _CROP_PX, axis=0, return_counts=True)
    room = np.maximum(np.array(truth.annotated.shape[::-1]) - _CROP_PX, 0)
    left, top = corner = np.minimum(cells[counts.argmax()] * _CROP_PX, room).astype(int)
    crop = np.s_[top : top + _CROP_PX, left : left + _CROP_PX]
    scale = _PICTURE_PX // max(truth.annotated[crop].shape)

    def enlarged(values: np.ndarray) -> np.ndarray:
        return values[crop].repeat(scale, axis=0).repeat(scale, axis=1)

    def mark(centres: np.ndarray, colour: tuple[int, ...], shape: int, size: int) -> None:
        places = ((centres - corner) * scale).astype(int)
        for place in places[((places >= 0) & (places < _PICTURE_PX)).all(axis=1)].tolist():
            cv2.drawMarker(canvas, place, colour, shape, size, 2)

    annotated = enlarged(truth.annotated)
    canvas = np.full((*annotated.shape, 3), 150, np.uint8) if rgb is None else enlarged(rgb)
    canvas[~annotated] //= 2
    for labels, colour in ((truth, _TRUE), (found, _FOUND)):
        if (ids := labels.patches if labels.instances is None else labels.instances) is None:
            mark(labels.centres, colour, cv2.MARKER_SQUARE, 3)
        else:
            ids = enlarged(ids).clip(0).astype(np.float32)
            canvas[cv2.erode(ids, np.ones((3, 3))) != ids] = colour
    mark(field.missed, _MISSED, cv2.MARKER_CROSS, 14)
    mark(field.spurious, _SPURIOUS, cv2.MARKER_TILTED_CROSS, 10)
    mark(field.mistyped, _MISTYPED, cv2.MARKER_TRIANGLE_UP, 9)
    return base64.b64encode(cv2.imencode(".jpg", canvas[..., ::-1])[1].tobytes()).decode()
