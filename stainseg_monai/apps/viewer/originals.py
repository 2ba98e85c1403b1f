"""Find the slide that a result came from. Outlines are never drawn over another slide of the same name."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from stainseg_monai.analysis.outputs.jobs import Job
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide

_COMPARED_SIDE = 256
_MIN_CORRELATION = 0.7
_FLAT_GREY_LEVELS = 2


class Original(NamedTuple):
    slide: Slide | None
    notice: str | None


def find_original(folder: Path, summary: dict[str, Any], normalized: Slide | None, slides: Path | None) -> Original:
    """Where the summary says, else by its name under `slides` or near the result's `folder`."""
    name, source = summary["input"], summary.get("source", {})
    recorded = [(folder / source["path"]).resolve()] if "path" in source else []
    trouble = "has moved, or cannot be reached"
    for path in _candidates(folder, name, recorded, slides):
        # Results of 0.2.0 record only a checksum of the path.
        is_in_place = path in recorded or Job(path).source_id == summary["source_id"]
        is_named = slides is not None and path.is_relative_to(slides.resolve())
        if not (is_in_place or is_named or normalized):
            continue
        try:
            slide = open_slide(path, source.get("scene", 0))
            is_same = slide.bounds == Box(0, 0, summary["width"], summary["height"])
            if is_same and (normalized is None or _shows_the_same(slide, normalized)):
                return Original(slide, None if is_in_place or is_named else _moved_to(name, path))
            slide.close()
            fault = "has been replaced by another image"
        except StainsegError as error:
            fault = f"cannot be read now ({error})"
        trouble = fault if is_in_place else trouble
    remedy = "To see its own stain, start stainseg view with --slides and the folder that holds it."
    return Original(None, f"The original slide, {name}, {trouble}. {remedy}")


def _moved_to(name: str, path: Path) -> str:
    return f"The original slide, {name}, seems to have moved. A slide with its name and pixels is in {path.parent}."


def _candidates(folder: Path, name: str, recorded: list[Path], slides: Path | None) -> Iterator[Path]:
    yield from (path for path in recorded if path.exists())
    if not (name := glob.escape(Path(name).name)):
        return
    searches = [(slides, f"**/{name}"), (slides.resolve().parent, name)] if slides else []
    nearby = [*folder.absolute().parents[:2], Path.cwd()]
    for start, pattern in [*searches, *((start, f"{depth}{name}") for depth in ("", "*/") for start in nearby)]:
        for path in glob.iglob(pattern, root_dir=start, recursive=True):  # noqa: PTH207  (passes over unreadable folders)
            yield (start / path).resolve()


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
