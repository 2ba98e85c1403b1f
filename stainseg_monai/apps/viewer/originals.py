"""Open the slide that a result came from. Outlines are never drawn over another slide of the same name."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.analysis.outputs.locations import find_original, last_location
from stainseg_monai.analysis.outputs.summaries import Summary
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide

_COMPARED_SIDE = 256
_MIN_CORRELATION = 0.7
_FLAT_GREY_LEVELS = 2


class Original(NamedTuple):
    slide: Slide | None
    notice: str | None


def open_original(folder: Path, summary: Summary, normalized: Slide | None, slides: Path | None) -> Original:
    """The slide of the result in `folder`, and what to tell the user if it is not where it was."""
    subject, last_seen = f"The original slide, {summary['input']},", last_location(summary)
    if path := find_original(folder, [slides] if slides else []):
        slide = open_slide(path, summary.get("scene_index", 0))
        # Without a content id, as in results of 0.2.0, only the name and the size have been compared so far.
        if "content_id" in summary or normalized is None or _shows_the_same(slide, normalized):
            has_moved = last_seen not in (None, path) and not slides
            return Original(slide, f"{subject} has moved. It was found in {path.parent}." if has_moved else None)
        slide.close()
    if last_seen:
        cause = f"has {'changed' if last_seen.exists() else 'moved'} since it was analysed in {last_seen.parent}"
    else:
        cause = "has moved, or was never kept near these results"
    remedy = "To see its own stain, start stainseg view with --slides and the folder that holds it."
    return Original(None, f"{subject} {cause}. {remedy}")


def _shows_the_same(slide: Slide, normalized: Slide) -> bool:
    """Normalization changes colours and keeps structure, so the two agree in grey where the tissue is darkest."""
    bounds, overview = slide.bounds, normalized.overview()
    x, y = bounds.width // 2, bounds.height // 2
    if overview is not None:
        column, row = cv2.minMaxLoc(cv2.blur(overview[..., 1], (9, 9)))[2]
        x, y = column * bounds.width // overview.shape[1], row * bounds.height // overview.shape[0]
    box = Box(x, y, x, y).grow(_COMPARED_SIDE // 2, _COMPARED_SIDE // 2).clip(bounds)
    first, second = (image.read(box).mean(axis=2).ravel() for image in (slide, normalized))
    if min(first.std(), second.std()) < _FLAT_GREY_LEVELS:
        return max(first.std(), second.std()) < 4 * _FLAT_GREY_LEVELS
    return np.corrcoef(first, second)[0, 1] >= _MIN_CORRELATION
