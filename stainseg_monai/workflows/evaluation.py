"""Score models, saved nuclei or normalized images, for each image and overall."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.annotations.annotations import Role
from stainseg_monai.io.annotations.classes import read_class_names
from stainseg_monai.io.annotations.fields import FieldLabels, read_field_labels
from stainseg_monai.io.annotations.pairing import bare_name, label_files, listed_in_coco
from stainseg_monai.io.annotations.reading import holds_shapes, read_annotations
from stainseg_monai.io.folders import files_in
from stainseg_monai.io.listing import file_stem, list_labelled
from stainseg_monai.io.manifest import normalize_split
from stainseg_monai.io.slides.opening import IMAGE_SUFFIXES, read_image
from stainseg_monai.io.slides.slide import MAX_UNTILED_PIXELS, Slide, check_untiled_size
from stainseg_monai.io.sources import Source, files_of
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.detection import MATCH_RADIUS_UM
from stainseg_monai.workflows.nuclei_scores import FieldScore, NucleiScores, score_field
from stainseg_monai.workflows.predictors import ModelPredictor, Predictor, SavedFiles, SavedPredictor, canvas_of_mask
from stainseg_monai.workflows.scores import Scores
from stainseg_monai.workflows.worst_fields import WorstFields

logger = logging.getLogger(__name__)

_ASSUMED_MPP = 0.25
_RUN_NORMALIZED = "normalized.ome.tif"

Classes = str | Path | Mapping | None


class _Field(NamedTuple):
    name: str
    image: Path
    patient: str
    slide: Slide
    box: Box
    rgb: np.ndarray | None
    pixel_size: PixelSize | None
    truth: FieldLabels


def score_model(
    analyzer: Analyzer,
    labelled: str | Path,
    split: str | None = None,
    mpp: float | None = None,
    classes: Classes = None,
) -> NucleiScores:
    """Run a model on a labelled folder or manifest, and score its outlines, its counts and its types.

    Args:
        analyzer: the model, with its options.
        labelled: a folder or a manifest.
        split: the manifest's rows to score; by default its test rows, or else its validation rows.
        mpp: µm per pixel, in place of what the files record.
        classes: names for the labels' classes, as `read_class_names` takes them.
    """
    mpp, default_mpp = mpp or analyzer.options.mpp, analyzer.options.default_mpp
    return score_labelled([ModelPredictor(analyzer)], labelled, split, mpp, default_mpp, classes)[0]


def score_masks(predictions: str | Path, labels: str | Path) -> NucleiScores:
    """Score saved nuclei against labels of the same names."""
    return score_saved([SavedPredictor(predictions)], labels)[0]


def score_labelled(
    predictors: Sequence[Predictor],
    labelled: str | Path,
    split: str | None = None,
    mpp: float | None = None,
    default_mpp: float | None = None,
    classes: Classes = None,
    worst: WorstFields | None = None,
) -> list[NucleiScores]:
    """Score each predictor on the same fields, which are read once."""
    sources = held_out(labelled, list_labelled(labelled, mpp, default_mpp), split)
    _check_one_each(predictors, len(sources))
    names, stems = read_class_names(classes, beside=labelled), Counter(file_stem(source.image) for source in sources)
    if max(stems.values()) > 1:
        _check_results_tell_apart(predictors, sources)
    needs_size = any(isinstance(predictor, ModelPredictor) for predictor in predictors)

    def fields() -> Iterator[_Field]:
        for source in sources:
            stem = file_stem(source.image)
            name = stem if stems[stem] == 1 else source.relative_path.with_name(stem).as_posix()
            yield from _fields_of(source, name, names, needs_size)

    return _score(predictors, fields(), files_of(sources), worst)


def held_out(labelled: str | Path, sources: list[Source], split: str | None) -> list[Source]:
    """The rows of `split`. Unless it is named, no row that may have been trained on is chosen."""
    present = {source.split for source in sources} - {None}
    if not split and not present:
        return sources
    wanted = [normalize_split(split)] if split else ["test", "validation"]
    if (chosen := next((name for name in wanted if name in present), None)) is None:
        listed = ", ".join(sorted(map(str, present))) or "none"
        raise StainsegError(
            f"{labelled}: no row has the split {' or '.join(map(repr, wanted))}; name one of its splits with --split "
            f"(it has {listed})"
        )
    if chosen == "validation" and not split:
        logger.warning("%s: has no test rows, so its validation rows are scored", labelled)
    rows = [source for source in sources if source.split == chosen]
    if chosen == "test":
        _check_not_trained_on(labelled, rows, [source for source in sources if source.split == "train"])
    return rows


def _check_not_trained_on(labelled: str | Path, tested: list[Source], trained: list[Source]) -> None:
    def identities(source: Source) -> set[str]:
        image = f"the image {source.image.resolve()}" + (f", scene {source.scene}," if source.scene else "")
        return {image, f"the patient {source.patient}"} if source.patient else {image}

    if shared := set().union(*map(identities, tested)) & set().union(*map(identities, trained)):
        raise StainsegError(f"{labelled}: {max(shared)} is in both train and test rows; give each patient one split")


def _fields_of(source: Source, name: str, classes: Mapping[str, str], needs_size: bool) -> Iterator[_Field]:
    """The whole image or, where regions were drawn, each of them."""
    with source.open() as slide:
        pixel_size, boxes = None, [slide.bounds]
        with suppress(*([] if needs_size else [StainsegError])):
            pixel_size = source.pixel_size(slide)
        if (marked := source.label or source.points) and holds_shapes(marked):
            shapes = read_annotations(marked, slide).as_labels()
            if len(shapes.areas(Role.REGION)) or slide.bounds.area > MAX_UNTILED_PIXELS:
                boxes = shapes.fields(slide.bounds)
        for box in boxes:
            check_untiled_size(slide.name, box.width, box.height)
            rgb, place = slide.read(box), f" at {box.left},{box.top}" if len(boxes) > 1 else ""
            files = {"label": source.label, "types": source.types, "points": source.points}
            truth = read_field_labels(slide, box, **files, classes=classes, rgb=rgb)
            yield _Field(name + place, source.image, source.patient or name, slide, box, rgb, pixel_size, truth)


def score_saved(
    predictors: Sequence[SavedPredictor],
    labels: str | Path,
    mpp: float | None = None,
    classes: Classes = None,
    worst: WorstFields | None = None,
) -> list[NucleiScores]:
    """Score saved nuclei against a file or a folder of labels, without the images."""
    if not (labels := Path(labels)).exists():
        raise StainsegError(f"{labels}: no such file or folder; check the path")
    files = [file for file in label_files(labels) if file.name != "index.csv"] if labels.is_dir() else [labels]
    if not files:
        raise StainsegError(f"{labels}: the folder holds nothing to score against; name the folder that does")
    images = [(name, file) for file in files for name in listed_in_coco(file) or [bare_name(file)]]
    if repeated := [name for name, count in Counter(name for name, _ in images).items() if count > 1]:
        raise StainsegError(f"{labels}: several labels share the name {repeated[0]}; remove all but one")
    _check_one_each(predictors, len(images))
    names = read_class_names(classes, beside=labels)

    def fields() -> Iterator[_Field]:
        for name, file in images:
            image = Path(f"{name}.png")
            canvas = predictors[0].canvas(image)
            if canvas is None and holds_shapes(file):
                raise StainsegError(f"{file}: outlines do not say how large their image is; give it with --labelled")
            canvas = canvas or canvas_of_mask(file, image)
            check_untiled_size(canvas.name, canvas.bounds.width, canvas.bounds.height)
            truth = read_field_labels(canvas, label=file, classes=names)
            pixel_size = PixelSize.stated(mpp) if mpp else canvas.recorded_size
            yield _Field(name, image, name, canvas, canvas.bounds, None, pixel_size, truth)

    return _score(predictors, fields(), files, worst)


def _check_results_tell_apart(predictors: Sequence[Predictor], sources: list[Source]) -> None:
    for predictor in (predictor for predictor in predictors if isinstance(predictor, SavedPredictor)):
        claimed: dict[Path, Path] = {}
        for image in (source.image for source in sources):
            if (other := claimed.setdefault(saved := predictor.saved.of(image), image)) != image:
                raise StainsegError(f"{saved}: may be for {other} or for {image}; give the images different names")


def _check_one_each(predictors: Sequence[Predictor], images: int) -> None:
    for predictor in predictors:
        if images > 1 and isinstance(predictor, SavedPredictor) and predictor.saved.is_single:
            raise StainsegError(f"{predictor.name}: is for one image, but {images} are labelled; name a folder")


def _score(
    predictors: Sequence[Predictor], fields: Iterator[_Field], inputs: list[Path], worst: WorstFields | None
) -> list[NucleiScores]:
    results: list[list[FieldScore]] = [[] for _ in predictors]
    for field in fields:
        radius_px = MATCH_RADIUS_UM / (field.pixel_size.mean if field.pixel_size else _ASSUMED_MPP)
        for predictor, scored in zip(predictors, results, strict=True):
            found = predictor.nuclei(field.image, field.slide, field.box, field.rgb, field.pixel_size)
            scored.append(score_field(field.name, field.patient, field.truth, found, radius_px))
            if worst:
                worst.offer(predictor.name, scored[-1], field.rgb, field.truth, found)
    models = [
        NucleiScores(predictor.name, scored, predictor.types, [*inputs, *predictor.files])
        for predictor, scored in zip(predictors, results, strict=True)
    ]
    for scores in models:
        if not scores.overall:
            raise StainsegError(
                f"{scores.model}: a type map alone scores only types, and none of its classes "
                f"({', '.join(scores.classes)}) is among this model's types ({', '.join(scores.types) or 'none'}); "
                'name them with --classes, as in "1=immune,2=epithelial"'
            )
        if scores.types and (strangers := [name for name in scores.classes if name not in scores.types]):
            logger.warning(
                '%s has no type for the classes %s; to score them, name them with --classes, as in "%s=%s"',
                *(scores.model, ", ".join(strangers), strangers[0], scores.types[0]),
            )
    return models


def score_images(images: str | Path, targets: str | Path) -> Scores:
    """Score the colours of images, or of a run's normalized images, against aligned targets of the same names."""
    for path in (images := Path(images), targets := Path(targets)):
        if not path.exists():
            raise StainsegError(f"{path}: no such file or folder; check the path")
    saved = SavedFiles(images, files_in(images, IMAGE_SUFFIXES) if images.is_dir() else [])
    if not (wanted := files_in(targets, IMAGE_SUFFIXES) if targets.is_dir() else [targets]):
        raise StainsegError(f"{targets}: the folder holds nothing to score against; name the folder that does")
    if saved.is_single and len(wanted) > 1:
        raise StainsegError(f"{images}: is one image, but there are {len(wanted)} targets; name a folder")
    rows, ours = [], [saved.of(target) for target in wanted]
    ours = [path / _RUN_NORMALIZED if path.is_dir() else path for path in ours]
    for image, target in zip(ours, wanted, strict=True):
        pixels = read_image(image), read_image(target)
        try:
            rows.append((file_stem(target), colour_scores(*pixels)))
        except StainsegError as error:
            raise StainsegError(f"{image} against {target}: {error}") from None
    return Scores(rows, inputs=[*ours, *wanted])
