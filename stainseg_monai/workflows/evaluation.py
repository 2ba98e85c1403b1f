"""Score a model, saved masks or normalized images, per image and overall."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.sinks import LabelsSink, NiftiSink, NormalizedSink
from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.labels import ANNOTATION_SUFFIXES, LABEL_SUFFIXES, read_labels
from stainseg_monai.io.annotations.shapes import NucleiAnnotation
from stainseg_monai.io.listing import by_stem, file_stem, files_in, list_labelled
from stainseg_monai.io.manifest import Entry
from stainseg_monai.io.slides.opening import IMAGE_SUFFIXES, open_slide, read_image
from stainseg_monai.io.slides.slide import check_untiled_size
from stainseg_monai.io.tables import as_columns, write_table
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.segmentation import segmentation_scores


def mean_scores(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(rows)
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


class Scores:
    """Rows of (image name, scores). `overall` is the mean over images."""

    def __init__(self, rows: list[tuple[str, dict[str, float]]]) -> None:
        self.rows = rows
        self.overall = mean_scores(scores for _, scores in rows)

    def __str__(self) -> str:
        return as_columns(*self._table())

    def _table(self) -> tuple[list[str], list[list]]:
        return ["image", *self.overall], [
            [name, *row.values()] for name, row in [*self.rows, ("overall", self.overall)]
        ]

    def save(self, path: Path) -> None:
        """As JSON if the name says so, else as CSV."""
        if path.suffix.lower() == ".json":
            plain = {"images": [{"image": name, **scores} for name, scores in self.rows], "overall": self.overall}
            strict = json.loads(json.dumps(plain), parse_constant=lambda _: None)  # JSON has no infinity
            write_bytes(path, json.dumps(strict, indent=2).encode())
        else:
            write_table(path, *self._table())


def score_model(analyzer: Analyzer, labelled: str | Path, split: str | None = None, mpp: float | None = None) -> Scores:
    """Without `split`: the test rows if the manifest names any, else every image."""
    entries = list_labelled(labelled)
    split = split or ("test" if any(entry.split == "test" for entry in entries) else None)
    if not (chosen := [entry for entry in entries if split is None or entry.split == split.lower()]):
        raise StainsegError(f"{labelled}: no row has the split {split!r}; check the manifest's split column")
    return Scores([row for entry in chosen for row in _score_entry(analyzer, entry, mpp)])


def _score_entry(analyzer: Analyzer, entry: Entry, mpp: float | None) -> Iterator[tuple[str, dict[str, float]]]:
    """The whole image or, where regions were drawn, each of them."""
    label = Path(str(entry.label))
    with open_slide(entry.image) as slide:
        pixel_size, boxes = slide.pixel_size(entry.mpp or mpp), [slide.bounds]
        if label.suffix.lower() in ANNOTATION_SUFFIXES and len((annotation := NucleiAnnotation.read(label)).regions):
            boxes = annotation.fields(slide.bounds)
        for box in boxes:
            check_untiled_size(slide.name, box.width, box.height)
            rgb, place = slide.read(box), f" at {box.left},{box.top}" if len(boxes) > 1 else ""
            truth = read_labels(label, rgb, box)
            yield file_stem(entry.image) + place, segmentation_scores(analyzer(rgb, pixel_size).labels, truth)


def score_masks(predictions: str | Path, labels: str | Path) -> Scores:
    pairs = _pairs(Path(predictions), Path(labels), LABEL_SUFFIXES, [LabelsSink.file_name, NiftiSink.file_name])
    return _score_pairs(pairs, read_labels, segmentation_scores)


def score_images(images: str | Path, targets: str | Path) -> Scores:
    pairs = _pairs(Path(images), Path(targets), IMAGE_SUFFIXES, [NormalizedSink.file_name])
    return _score_pairs(pairs, read_image, colour_scores)


def _score_pairs(pairs: Iterator[tuple[Path, Path]], read: Callable, score: Callable) -> Scores:
    rows = []
    for ours, truth in list(pairs):
        first = read(ours)
        is_outlines = truth.suffix.lower() in ANNOTATION_SUFFIXES
        arrays = first, read(truth, box=Box(0, 0, *first.shape[::-1])) if is_outlines else read(truth)
        try:
            rows.append((file_stem(truth), score(*arrays)))
        except StainsegError as error:
            raise StainsegError(f"{ours} against {truth}: {error}") from None
    return Scores(rows)


def _pairs(ours: Path, truth: Path, suffixes: frozenset[str], run_files: list[str]) -> Iterator[tuple[Path, Path]]:
    """Pair by name. `ours` may also be the output folder of `stainseg run`."""
    for path in (ours, truth):
        if not path.exists():
            raise StainsegError(f"{path}: no such file or folder; check the path")
    if ours.is_file() and truth.is_file():
        yield ours, truth
        return
    found = by_stem(files_in(ours, suffixes) if ours.is_dir() else [ours])
    if not (wanted := by_stem(files_in(truth, suffixes) if truth.is_dir() else [truth])):
        raise StainsegError(f"{truth}: the folder holds nothing to score against; name the folder that does")
    for stem, file in wanted.items():
        match = found.get(stem) or next((path for name in run_files if (path := ours / stem / name).exists()), None)
        if match is None:
            raise StainsegError(f"{ours}: has no file named {stem} and no {stem}/{run_files[0]}, to pair with {file}")
        yield match, file
