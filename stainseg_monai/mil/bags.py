"""A manifest of slides, or of bags of patches, each with one of two labels."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.manifest import Entry, read_rows, split_named

_POSITIVE = {"1", "true", "yes", "positive", "tumour", "tumor", "cancer", "malignant"}
_NEGATIVE = {"0", "false", "no", "negative", "normal", "benign", "healthy", "other"}
_VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Bag:
    """Each part is a slide, a tile or a folder of one slide's patches."""

    name: str
    parts: tuple[Entry, ...]
    label: str = ""
    centre: str = ""
    split: str = ""
    patient: str = ""


def read_bags(manifest: Path) -> list[Bag]:
    """A bag for each row, or for the rows that share a centre and a name under `bag`."""
    members = defaultdict(list)
    for entry, cells in read_rows(manifest, lambda cells: (Entry.of_cells(manifest.parent, cells), cells)):
        if not entry.image.exists():
            raise StainsegError(f"{manifest}: {entry.image} does not exist; check the path")
        facts = cells["label"].casefold(), split_named(manifest, entry.split) if entry.split else ""
        members[cells["centre"].casefold(), cells["bag"] or cells["image"]].append((entry, facts))
    bags = []
    for (centre, name), rows in members.items():
        parts, facts = zip(*rows, strict=True)
        if len(set(facts)) > 1:
            raise StainsegError(f"{manifest}: the rows of {name} differ in label or split; give a bag one of each")
        bags.append(Bag(name, parts, facts[0][0], centre, facts[0][1], (parts[0].group or name).casefold()))
    return bags


class CentreSplit:
    """The bags that train and validate at one centre, and those that test at another or the same.

    `classes` is (negative, positive). Without a manifest, all lists are empty.
    """

    def __init__(
        self,
        manifest: str | Path | None,
        train_centre: object = None,
        test_centre: object = None,
        positive: object = None,
    ) -> None:
        self.train: list[Bag] = []
        self.validation: list[Bag] = []
        self.test: list[Bag] = []
        self.classes = ("negative", "positive")
        if manifest is None:
            return
        self._manifest = Path(manifest)
        bags = read_bags(self._manifest)
        home, away = self._centres(list(dict.fromkeys(bag.centre for bag in bags)), train_centre, test_centre)
        self.classes = self._classes([bag for bag in bags if bag.centre in (home, away)], positive)
        self.test = [bag for bag in bags if bag.centre == away and bag.split == "test"]
        if not self.test and home != away:
            self.test = [bag for bag in bags if bag.centre == away]
        pool = [bag for bag in bags if bag.centre == home and bag.split != "test"]
        self.validation = [bag for bag in pool if bag.split == "validation"] or self._held_back(pool)
        held_back = {bag.name for bag in self.validation}
        self.train = [bag for bag in pool if bag.name not in held_back]
        self._check(pool, same_centre=home == away)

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
            patients = {bag.patient for bag in pool if bag.label == label}
            ordered = sorted(patients, key=lambda patient: hashlib.sha256(patient.encode()).digest())
            chosen.update(ordered[: max(1, round(_VALIDATION_SHARE * len(ordered)))])
        return [bag for bag in pool if bag.patient in chosen]

    def _check(self, pool: list[Bag], same_centre: bool) -> None:
        for split in ("train", "validation", "test"):
            for label in self.classes:
                if not any(bag.label == label for bag in getattr(self, split)):
                    raise StainsegError(
                        f"{self._manifest}: no bag labelled {label} is left for the {split} split; "
                        "add bags, or check the columns centre and split"
                    )
        seen = {part.image.resolve() for bag in pool for part in bag.parts}
        patients = {bag.patient for bag in pool if same_centre}
        for bag in self.test:
            if bag.patient in patients or any(part.image.resolve() in seen for part in bag.parts):
                raise StainsegError(
                    f"{self._manifest}: the test bag {bag.name} shares a patient or an image with training; "
                    "keep each on one side"
                )
