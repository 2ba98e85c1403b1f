"""A manifest of slides, or of bags of patches, each with one of two labels."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.manifest import cell_of, is_manifest, split_named
from stainseg_monai.io.slides.opening import is_slide_folder
from stainseg_monai.io.sources import Source
from stainseg_monai.training.data.fingerprints import source_digest
from stainseg_monai.training.data.splits import in_fixed_order

_POSITIVE = {"1", "true", "yes", "positive", "tumour", "tumor", "cancer", "malignant"}
_NEGATIVE = {"0", "false", "no", "negative", "normal", "benign", "healthy", "other"}
_VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Bag:
    """The patches that share one label. Each part is a slide, a tile or a folder of one slide's patches."""

    name: str
    parts: tuple[Source, ...]
    label: str = ""
    centre: str = ""
    split: str = ""
    patient: str = ""

    @property
    def digests(self) -> list[str]:
        """Identify its images by their pixels."""
        return [source_digest(image) for part in self.parts for image in images_of(part)]


def images_of(part: Source) -> list[Source]:
    """A part of a bag itself or, if it is a folder, its patches."""
    is_folder = part.image.is_dir() and not is_slide_folder(part.image)
    return [replace(part, image=patch.image) for patch in list_images(part.image)] if is_folder else [part]


def list_bags(path: str | Path, mpp: float | None = None, default_mpp: float | None = None) -> list[Bag]:
    """A bag for each image, or for the rows of a manifest that share a centre and a name under `bag`."""
    path, members = Path(path), defaultdict(list)
    for source in list_images(path, mpp, default_mpp):
        if not source.image.exists():
            raise StainsegError(f"{path}: {source.image} does not exist; check the path")
        centre, name, label = ((cell_of(source, heading) or "") for heading in ("centre", "bag", "label"))
        facts = label.casefold(), split_named(path, source.split) if source.split else ""
        key = centre.casefold(), name or (source.image, source.scene)
        members[key].append((replace(source, label=None), facts, name or source.relative_path.as_posix()))
    bags = []
    for (centre, _), rows in members.items():
        parts, facts, (name, *_) = zip(*rows, strict=True)
        if len(set(facts)) > 1:
            raise StainsegError(f"{path}: the rows of {name} differ in label or split; give a bag one of each")
        bags.append(Bag(name, parts, facts[0][0], centre, facts[0][1], (parts[0].patient or name).casefold()))
    return bags


class CentreSplit:
    """The bags that train and validate at one centre, and those that test at another or the same.

    Args:
        manifest: a table of images with their labels and centres. Without one, all lists are empty.
        train_centre: of two centres, by default the first.
        test_centre: of two centres, by default the other.
        positive: the positive label, if its name does not tell.
        mpp: the µm per pixel of every image that has none in the manifest.
        default_mpp: the µm per pixel of images that record none.

    Attributes:
        classes: the negative and the positive label.
    """

    def __init__(
        self,
        manifest: str | Path | None,
        train_centre: object = None,
        test_centre: object = None,
        positive: object = None,
        mpp: float | None = None,
        default_mpp: float | None = None,
    ) -> None:
        self.train: list[Bag] = []
        self.validation: list[Bag] = []
        self.test: list[Bag] = []
        self.classes = ("negative", "positive")
        if manifest is None:
            return
        self._manifest = Path(manifest)
        if not is_manifest(self._manifest):
            raise StainsegError(f"{manifest}: is no manifest; give a CSV file with the columns image, label and centre")
        bags = list_bags(self._manifest, mpp, default_mpp)
        home, away = self._centres(list(dict.fromkeys(bag.centre for bag in bags)), train_centre, test_centre)
        self.classes = self._classes([bag for bag in bags if bag.centre in (home, away)], positive)
        self.test = [bag for bag in bags if bag.centre == away and bag.split == "test"]
        if not self.test and home != away:
            self.test = [bag for bag in bags if bag.centre == away]
        pool = [bag for bag in bags if bag.centre == home and bag.split != "test"]
        self.validation = [bag for bag in pool if bag.split == "validation"] or self._held_back(pool)
        held_back = set(map(id, self.validation))
        self.train = [bag for bag in pool if id(bag) not in held_back]
        self._check(pool)

    def is_positive(self, bag: Bag) -> bool:
        return bag.label == self.classes[1]

    def _centres(self, known: list[str], train: object, test: object) -> tuple[str, str]:
        home, away = (None if name is None else str(name).strip().casefold() for name in (train, test))
        if len(known) <= 2:
            home = next((name for name in known if name != away), away) if home is None else home
            away = next((name for name in known if name != home), home) if away is None else away
        if home not in known or away not in known:
            listed = ", ".join(filter(None, known)) or "none; add a column headed centre"
            raise StainsegError(f"{self._manifest}: set --train_centre and --test_centre to its centres: {listed}")
        return home, away

    def _classes(self, bags: list[Bag], positive: object) -> tuple[str, str]:
        if unlabelled := [bag.name for bag in bags if not bag.label]:
            raise StainsegError(f"{self._manifest}: {unlabelled[0]} has no label; fill in the column headed label")
        labels = sorted({bag.label for bag in bags})
        if len(labels) != 2:
            raise StainsegError(f"{self._manifest}: has the labels {', '.join(labels[:6])}; give exactly two")
        if positive is None:
            chosen = (_POSITIVE & set(labels)) or (set(labels) - _NEGATIVE)
        else:
            chosen = {str(positive).strip().casefold()} & set(labels)
        if len(chosen) != 1:
            raise StainsegError(f"{self._manifest}: set --positive to one of its labels, {' or '.join(labels)}")
        return (labels[0], labels[1]) if labels[1] in chosen else (labels[1], labels[0])

    def _held_back(self, pool: list[Bag]) -> list[Bag]:
        """A fifth of each label's patients, in the order of their hashes."""
        chosen: set[str] = set()
        for label in self.classes:
            ordered = in_fixed_order({bag.patient for bag in pool if bag.label == label})
            chosen.update(ordered[: max(1, round(_VALIDATION_SHARE * len(ordered)))])
        return [bag for bag in pool if bag.patient in chosen]

    def _check(self, pool: list[Bag]) -> None:
        for split in ("train", "validation", "test"):
            for label in self.classes:
                if not any(bag.label == label for bag in getattr(self, split)):
                    raise StainsegError(
                        f"{self._manifest}: no bag labelled {label} is left for the {split} split; "
                        "add bags, or check the columns centre and split"
                    )
        images = {digest for bag in pool for digest in bag.digests}
        patients = {part.patient.casefold() for bag in pool for part in bag.parts if part.patient}
        for bag in self.test:
            if patients & {(part.patient or "").casefold() for part in bag.parts} or images.intersection(bag.digests):
                raise StainsegError(
                    f"{self._manifest}: the test bag {bag.name} shares a patient or an image with training; "
                    "keep each on one side, and give different patients different names"
                )
