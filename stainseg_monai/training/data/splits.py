"""Divide labelled fields into training, validation and test data, by patient."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai.utils import ensure_tuple

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.labels import ANNOTATION_SUFFIXES
from stainseg_monai.io.annotations.shapes import NucleiAnnotation
from stainseg_monai.io.listing import file_stem, list_labelled
from stainseg_monai.io.manifest import Entry, split_named
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.training.data.fields import Field

MIN_PATIENTS = 10


class LabelledFields:
    """The fields of one or more labelled sets, as the items that MONAI datasets take.

    A manifest's `split` column is kept. Where it names no validation rows, the shares `validation` and `test` of
    each set's patients are held out; with under ten patients, a strip of each field validates instead.
    `shares` gives each set, by its folder's name, its part in training and in the validation score.
    """

    def __init__(
        self,
        sets: str | Path | Sequence[str | Path] | None,
        validation: float = 0.1,
        test: float = 0.0,
        shares: Mapping[str, float] | None = None,
    ) -> None:
        self.train: list[Field] = []
        self.validation: list[Field] = []
        self.test: list[Field] = []
        paths = [Path(path) for path in ensure_tuple(sets or ())]
        if shares and set(shares) != {path.name for path in paths}:
            raise StainsegError(f"shares must name just these sets: {', '.join(path.name for path in paths)}")
        for path in paths:
            fields = _split(path, list_labelled(path), validation, test)
            for split, chosen in fields.items():
                share = shares[path.name] if shares else 1.0
                getattr(self, split).extend({**field, "weight": share / len(chosen)} for field in chosen)


def _patient(entry: Entry) -> str:
    return entry.group.casefold() if entry.group else file_stem(entry.image)


def _split(path: Path, entries: list[Entry], validation: float, test: float) -> dict[str, list[Field]]:
    by_split: dict[str, list[Entry]] = {"train": [], "validation": [], "test": []}
    for entry in entries:
        by_split[split_named(path, entry.split or "train")].append(entry)

    # Ordered by hash, so that the split depends neither on the rows' order nor on a library's generator.
    patients = sorted({_patient(entry) for entry in by_split["train"]}, key=_stable_hash)
    use_strips = not by_split["validation"] and len(patients) < MIN_PATIENTS
    if not by_split["validation"] and not use_strips:
        validation_count = max(1, round(validation * len(patients)))
        test_count = 0 if by_split["test"] else round(test * len(patients))
        moves = dict(zip(patients, ["validation"] * validation_count + ["test"] * test_count, strict=False))
        pool, by_split["train"] = by_split["train"], []
        for entry in pool:
            by_split[moves.get(_patient(entry), "train")].append(entry)

    fields = {
        split: [field for entry in chosen for field in _fields(entry, path)] for split, chosen in by_split.items()
    }
    if use_strips:
        fields["validation"] = [{**field, "part": "validation"} for field in fields["train"]]
        fields["train"] = [{**field, "part": "train"} for field in fields["train"]]
    return fields


def _stable_hash(patient: str) -> bytes:
    return hashlib.sha256(patient.encode()).digest()


def _fields(entry: Entry, path: Path) -> list[Field]:
    """One field an image or, for outlines, one for each part of it that is annotated."""
    label = Path(str(entry.label))
    field = {
        "image": str(entry.image.resolve()),
        "label": str(label.resolve()),
        "mpp": entry.mpp,
        "set": path.resolve().name,
    }
    if label.suffix.lower() not in ANNOTATION_SUFFIXES:
        return [field]
    with open_slide(entry.image) as slide:
        boxes = NucleiAnnotation.read(label).fields(slide.bounds)
    return [{**field, "box": list(box)} for box in boxes]
