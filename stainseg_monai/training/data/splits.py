"""Divide labelled fields into training, validation and test data, so that no patient or image is on two sides."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.classes import read_class_names
from stainseg_monai.io.annotations.fields import field_boxes
from stainseg_monai.io.listing import file_stem, list_labelled
from stainseg_monai.io.manifest import split_named
from stainseg_monai.io.sources import Source
from stainseg_monai.training.data.fields import Field
from stainseg_monai.training.data.fingerprints import image_digest

MIN_UNITS = 3  # with fewer patients, images or fields than this, none of them can be spared
_MIN_PATIENTS_FOR_TEST = 10
_SPLITS = ("train", "validation", "test")


class LabelledFields:
    """The fields of one or more labelled sets, as the lists `train`, `validation` and `test`.

    A manifest's `split` column is kept. Where it names no validation rows, whole patients are held out; with under
    three patients whole images or regions are, and with under three of those a strip of each field.

    Args:
        sets: folders with `images/` and `labels/`, or manifests.
        validation: the share of each set to validate on. A small set gives up to a third, to reach three patients.
            With None, nothing is held out that the manifest does not name.
        test: the share of patients to set aside for testing, in sets of ten or more that name no test rows.
        shares: each set's part in training and in the validation score, by its folder's name; equal by default.
        mpp: the µm per pixel of every image that has none in a manifest.
        default_mpp: the µm per pixel of images that record none.
        classes: new names for the classes in the labels, such as `1=immune,2=epithelial`, or a file of them.
        as_in_format_1: split as 0.2.0 did, for a run that it began: by strips under ten patients.

    Raises:
        StainsegError: if a patient, or an image by its pixels, is both tested on and learnt from.
    """

    def __init__(
        self,
        sets: str | Path | Sequence[str | Path] | None,
        validation: float | None = 0.1,
        test: float = 0.0,
        shares: Mapping[str, float] | None = None,
        mpp: float | None = None,
        default_mpp: float | None = None,
        classes: str | Path | Mapping | None = None,
        as_in_format_1: bool = False,
    ) -> None:
        self.train: list[Field] = []
        self.validation: list[Field] = []
        self.test: list[Field] = []
        self._validation_share, self._test_share, self._as_in_format_1 = validation, test, as_in_format_1
        paths = [Path(str(path)) for path in (sets if isinstance(sets, list | tuple) else [sets]) if path]
        if shares and set(shares) != {path.name for path in paths}:
            raise StainsegError(f"shares must name just these sets: {', '.join(path.name for path in paths)}")
        for path in paths:
            fields = _list_fields(
                path,
                list_labelled(path, mpp, default_mpp),
                read_class_names(classes.strip() if isinstance(classes, str) else classes, beside=path),
            )
            for split, chosen in self._split(fields).items():
                share = shares[path.name] if shares else 1.0
                getattr(self, split).extend({**field, "weight": share / len(chosen)} for field in chosen)
        self._check_test_is_unseen()

    @property
    def test_images(self) -> set[str]:
        """The digests of the test images, for keeping them out of unlabelled data too."""
        return {field["image_digest"] for field in self.test}

    def _split(self, fields: list[Field]) -> dict[str, list[Field]]:
        by_split = {split: [field for field in fields if field["split"] == split] for split in _SPLITS}
        if by_split["validation"] or self._validation_share is None:
            return by_split
        pool, test = by_split["train"], by_split["test"]
        for unit in ("patient",) if self._as_in_format_1 else ("patient", "image_digest", "region"):
            units = in_fixed_order({field[unit] for field in pool})
            if len(units) >= (_MIN_PATIENTS_FOR_TEST if self._as_in_format_1 else MIN_UNITS):
                break
        else:
            strips = {part: [{**field, "part": part} for field in pool] for part in ("train", "validation")}
            return {**strips, "test": test}
        at_least = 1 if self._as_in_format_1 else min(MIN_UNITS, len(units) // 3)
        moved = ["validation"] * max(at_least, round(self._validation_share * len(units)))
        if not test and unit == "patient" and len(units) >= _MIN_PATIENTS_FOR_TEST:
            moved += ["test"] * round(self._test_share * len(units))
        moves, by_split["train"] = dict(zip(units, moved, strict=False)), []
        for field in pool:
            by_split[moves.get(field[unit], "train")].append(field)
        return by_split

    def _check_test_is_unseen(self) -> None:
        keys: dict[str, Callable[[Field], str | None]] = {
            "shows the same pixels as": lambda field: field["image_digest"],
            "is of the same patient as": lambda field: _stated_patient(field["source"]),
        }
        for relation, key in keys.items():
            seen = {key(field): field["source"].image for field in (*self.validation, *self.train)}
            for field in self.test:
                if key(field) and key(field) in seen:
                    raise StainsegError(
                        f"{field['source'].image}: is a test image, but {relation} {seen[key(field)]}, which training "
                        "uses; keep each patient and each image in one split"
                    )


def in_fixed_order(keys: set[str]) -> list[str]:
    """Shuffled by hash, so that the order depends neither on a manifest's rows nor on a library's generator."""
    return sorted(keys, key=lambda key: hashlib.sha256(key.encode(errors="replace")).digest())


def _stated_patient(source: Source) -> str | None:
    return source.patient.strip().casefold() if source.patient else None


def _list_fields(path: Path, sources: list[Source], class_names: Mapping[str, str]) -> list[Field]:
    """One field for each image or, for outlines and points, for each part of it that is annotated."""
    stems = Counter(file_stem(image) for image in {source.image for source in sources})
    patient_of_image: dict[str, str] = {}
    fields = []
    for source in sources:
        with source.open() as slide:
            digest = image_digest(slide)
            marks = source.label or source.points
            boxes = field_boxes(slide, marks) if marks else [slide.bounds]
        stem = file_stem(source.image)
        patient = _stated_patient(source) or (stem if stems[stem] == 1 else digest)
        common = {
            "source": source,
            "split": split_named(path, source.split or "train"),
            "patient": patient_of_image.setdefault(digest, patient),  # copies of an image stay together
            "image_digest": digest,
            "class_names": class_names,
        }
        fields += [{**common, "box": list(box), "region": f"{digest} {list(box)}"} for box in boxes]
    return fields
