"""Fields, which are the items of the training datasets, and the one place where their pixels are read and prepared.

A listed field is a dictionary with a `source`, which is a `Source`. It may also have:

- `box`: the part of the image, in level-0 pixels;
- `weight`: its share in training and in the validation score;
- `patient`: a key that fields of one patient share;
- `class_names`: new names for the classes in its labels;
- `part`: "train" or "validation", where one field has to serve both;
- `restain_to`: a saved reference stain to normalize it to, by the guided method;
- `model_labelled`: true if a model made its labels.

Loading adds `image` (H×W×3 uint8), `pixel_size`, and `digest`, which identifies all that was read. A labelled field
also gets `label` (H×W ids, negative where unannotated) and `nuclei_labels`, the `FieldLabels` with their classes.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from stainseg_monai.analysis.normalizers import Normalizer, open_normalizer
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.io.annotations.annotations import UNANNOTATED
from stainseg_monai.io.annotations.fields import FieldLabels, read_field_labels
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide, check_untiled_size
from stainseg_monai.io.sources import Source
from stainseg_monai.stain.density import SCANNER_GLASS
from stainseg_monai.stain.guided import GUIDED
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.standardization import fit_standardization

Field = dict[str, Any]

_VALIDATION_STRIP = 0.2
_MAX_TYPICAL_NUCLEUS_UM2 = 600


def as_field(item: Mapping[str, Any], mpp: float | None = None) -> Field:
    """Take a listed field as it is, or an item as MONAI's datasets have them, with `image` and `label` paths."""
    if "source" in item:
        return dict(item)
    label = Path(item["label"]) if item.get("label") else None
    source = Source(Path(item["image"]), label, item.get("mpp") or mpp)
    return {**{key: value for key, value in item.items() if key not in ("image", "label")}, "source": source}


def mixed(*groups: tuple[Sequence[Field], float]) -> list[Field]:
    """Join (fields, share) pairs, scaling the weights so that each group is drawn with its share."""
    totals = [sum(field.get("weight", 1.0) for field in fields) for fields, _ in groups]
    return [
        {**field, "weight": share * field.get("weight", 1.0) / total}
        for (fields, share), total in zip(groups, totals, strict=True)
        for field in fields
    ]


def load_fields(items: Iterable[Field], standardization: str | None = None) -> Iterator[Field]:
    """Read pixels and labels, opening a file once for each run of fields from it.

    Args:
        items: listed fields.
        standardization: the model's, from its metadata. As in a run, it is fitted to the whole image, not the field.
    """
    normalizer_to = cache(lambda stain: open_normalizer(Options(normalizer=GUIDED, reference=stain, device="cpu")))
    for source, group in groupby(items, key=lambda item: item["source"]):
        with source.open() as slide:
            standardize = standardizer(slide, standardization)
            for item in group:
                field = _read(slide, item)
                stain = field.get("restain_to")
                rgb = _restained(field, normalizer_to(stain)) if stain else standardize(field["image"])
                yield _keep_part({**field, "image": rgb})


def standardizer(slide: Slide, standardization: str | None) -> Callable[[np.ndarray], np.ndarray]:
    """The colour mapping that a model with this `standardization` expects on the slide's pixels."""
    return fit_standardization(standardization, ColourSample.of(slide)) if standardization else np.asarray


def _read(slide: Slide, item: Field) -> Field:
    source, box = item["source"], Box(*item.get("box", slide.bounds))
    pixel_size = source.pixel_size(slide)
    check_untiled_size(slide.name, box.width, box.height)
    rgb = np.array(slide.read(box), order="C")  # a view would keep the whole image in memory
    field = {**item, "image": rgb, "pixel_size": pixel_size}
    digest = hashlib.sha256(rgb.data)
    digest.update(repr([*rgb.shape, *(f"{side:.5g}" for side in pixel_size), item.get("part")]).encode())
    if source.label or source.types or source.points:
        files = {"label": source.label, "types": source.types, "points": source.points}
        labels = read_field_labels(slide, box, **files, classes=item.get("class_names"), rgb=rgb)
        ids = np.full(box.shape, UNANNOTATED, np.int32) if labels.instances is None else labels.instances
        if not item.get("model_labelled"):  # one odd patch must not stop a run
            _check_sizes(source.label, ids, pixel_size)
        field |= {"label": ids, "nuclei_labels": labels}
        digest.update(ids.tobytes() + labels.centres.astype(np.int32).tobytes() + repr(list(labels.classes)).encode())
    return {**field, "digest": digest.hexdigest()}


def _check_sizes(path: Path | None, labels: np.ndarray, pixel_size: PixelSize) -> None:
    areas = np.bincount(labels[labels > 0])
    if len(areas) and (typical := np.median(areas[areas > 0]) * pixel_size.area) > _MAX_TYPICAL_NUCLEUS_UM2:
        raise StainsegError(
            f"{path}: its objects are typically {typical:.0f} µm², too large for nuclei; give one outline or id "
            "a nucleus, not regions or classes, and check the pixel size"
        )


def _restained(field: Field, normalizer: Normalizer) -> np.ndarray:
    """The glass is first brightened to a scanner's, or a dim image would stay darker than the reference."""
    glass = ColourSample.of(open_slide(field["image"])).glass
    brighter = field["image"] * np.maximum(SCANNER_GLASS / np.maximum(glass, 1), 1)
    slide = open_slide(brighter.clip(0, 255).astype(np.uint8))
    return normalizer.fit(slide, ColourSample.of(slide), field["pixel_size"]).read_whole()


def _keep_part(field: Field) -> Field:
    """Cut a field where a fifth of its nuclei lie to the right; that strip validates and the rest trains."""
    if "part" not in field:
        return field
    nuclei_per_column = np.cumsum((field["label"] > 0).sum(axis=0) + 1e-3)
    cut = max(1, int(np.searchsorted(nuclei_per_column, (1 - _VALIDATION_STRIP) * nuclei_per_column[-1])))
    left, right = (0, cut) if field["part"] == "train" else (cut, len(nuclei_per_column))
    cropped = {key: np.ascontiguousarray(field[key][:, left:right]) for key in ("image", "label")}
    return {**field, **cropped, "nuclei_labels": _strip_of(field["nuclei_labels"], left, right)}


def _strip_of(labels: FieldLabels, left: int, right: int) -> FieldLabels:
    """Every nucleus keeps its row, so that ids still match, but those outside the strip lose their class."""
    is_inside = (labels.centres[:, 0] >= left) & (labels.centres[:, 0] < right)
    maps = {name: getattr(labels, name) for name in ("instances", "annotated", "patches")}
    return replace(
        labels,
        centres=labels.centres - (left, 0),
        classes=np.where(is_inside, labels.classes, ""),
        **{name: plane[:, left:right] for name, plane in maps.items() if plane is not None},
    )
