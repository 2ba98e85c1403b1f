"""Score predicted nuclei field by field, sum the fields up with intervals over patients, and compare models."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stainseg_monai.io.annotations.classes import matching_type
from stainseg_monai.io.annotations.fields import FieldLabels
from stainseg_monai.io.annotations.instances import majority
from stainseg_monai.metrics.classification import patient_resamples
from stainseg_monai.metrics.detection import (
    Confusion,
    confusion_of,
    detection_scores,
    match_centres,
    pooled,
    type_accuracies,
    type_f1_scores,
)
from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES, segmentation_scores, without_unjudged
from stainseg_monai.workflows.scores import Scores, Table, cell

_COUNTS = ("nuclei", "found")


@dataclass(frozen=True)
class FieldScore:
    """One model's result on one field.

    Attributes:
        outlines: the segmentation scores, which are absent unless both sides have outlines.
        confusion: the pairs of nuclei, and if every true nucleus is marked, the missed and the spurious ones too.
        is_complete: whether every true nucleus is marked, so that detection can be scored.
        missed, spurious, mistyped: N×2 centres of the nuclei that are wrong in each way.
    """

    name: str
    patient: str
    outlines: dict[str, float]
    confusion: Confusion
    is_complete: bool
    missed: np.ndarray
    spurious: np.ndarray
    mistyped: np.ndarray


def score_field(name: str, patient: str, truth: FieldLabels, found: FieldLabels, radius_px: float) -> FieldScore:
    outlines, nothing = {}, np.zeros((0, 2))
    if truth.patches is not None:
        on_found, on_true = _nuclei_on_patches(truth.patches, found)
        confusion = confusion_of(truth.classes[on_true], found.classes[on_found], (np.arange(len(on_true)),) * 2)
        wrong = _are_mistyped(truth.classes[on_true], found.classes[on_found])
        return FieldScore(name, patient, {}, confusion, False, nothing, nothing, found.centres[on_found][wrong])
    if truth.instances is not None and found.instances is not None:
        outlines = segmentation_scores(found.instances, truth.instances)
        remaining = without_unjudged(found.instances, truth.instances)
        judged = np.flatnonzero(np.bincount(remaining[remaining > 0])) - 1
    else:
        judged = np.flatnonzero(truth.annotated[tuple(found.centres.astype(int).T[::-1])])
    centres, types = found.centres[judged], found.classes[judged]
    pairs = match_centres(truth.centres, centres, radius_px)
    missed, spurious = np.delete(truth.centres, pairs[0], axis=0), np.delete(centres, pairs[1], axis=0)
    mistyped = centres[pairs[1]][_are_mistyped(truth.classes[pairs[0]], types[pairs[1]])]
    return FieldScore(
        name, patient, outlines, confusion_of(truth.classes, types, pairs), True, missed, spurious, mistyped
    )


def _nuclei_on_patches(patches: np.ndarray, found: FieldLabels) -> tuple[np.ndarray, np.ndarray]:
    """The indices of nuclei and of the type map's patches, where one covers at least half of the other."""
    if found.instances is None:
        patch = patches[tuple(found.centres.astype(int).T[::-1])]
        return np.flatnonzero(patch), patch[patch > 0] - 1
    patch, shared = majority(found.instances, patches)
    smaller = np.minimum(np.bincount(found.instances.clip(0).ravel())[1:], np.bincount(patches.ravel())[patch])
    nuclei = np.flatnonzero((patch > 0) & (2 * shared >= smaller))
    return nuclei, patch[nuclei] - 1


def _are_mistyped(classes: np.ndarray, types: np.ndarray) -> np.ndarray:
    known = sorted(set(types) - {""})
    as_type = {name: matching_type(name, known) for name in set(classes)}
    return np.array([bool(a and b) and as_type[a] != b for a, b in zip(classes, types, strict=True)], bool)


class NucleiScores(Scores):
    """One model's scores. Overall, outline scores are means over fields, and all others pool the fields' nuclei.

    Args:
        model: the model's name.
        fields: its result on each field.
        types: the types that it can give; by default those that it gave.
        inputs: the files that were read.
    """

    def __init__(
        self, model: str, fields: Sequence[FieldScore], types: Sequence[str] = (), inputs: Iterable[Path] = ()
    ) -> None:
        self.model = model
        self.types = list(types) or sorted({found for field in fields for _, found in field.confusion if found})
        self.fields = [replace(field, confusion=self._with_matched_names(field.confusion)) for field in fields]
        self.confusion = pooled(field.confusion for field in self.fields)
        self.classes = sorted({true for true, _ in self.confusion if true})
        self._scored_types = [name for name in self.types if name in self.classes]
        rows = [(field.name, self._summed([field], np.ones((1, 1)))[0]) for field in self.fields]
        super().__init__(rows, self._summed(self.fields, np.ones((1, len(fields)), int))[0], inputs)

    def _with_matched_names(self, confusion: Confusion) -> Confusion:
        return pooled(
            Counter({(true and matching_type(true, self.types), found): count})
            for (true, found), count in confusion.items()
        )

    def _summed(self, fields: Sequence[FieldScore], weights: np.ndarray) -> list[dict[str, float]]:
        """The scores for each row of R×F `weights`, which say how often each field counts."""
        rows: list[dict[str, float]] = [{} for _ in weights]
        if outlined := [index for index, field in enumerate(fields) if field.outlines]:
            values = [[fields[index].outlines[name] for name in SEGMENTATION_SCORES] for index in outlined]
            with np.errstate(invalid="ignore"):
                means = weights[:, outlined] @ values / weights[:, outlined].sum(axis=1, keepdims=True)
            rows = [dict(zip(SEGMENTATION_SCORES, mean, strict=True)) for mean in means.tolist()]
        pairs, is_complete = list(self.confusion), np.array([field.is_complete for field in fields])
        counts = np.array([[field.confusion[pair] for pair in pairs] for field in fields], int)
        for row, weight in zip(rows, weights.astype(int), strict=True):
            whole, complete = (
                Counter(dict(zip(pairs, (each @ counts).tolist(), strict=True)))
                for each in (weight, weight * is_complete)
            )
            row |= detection_scores(complete) if is_complete.any() else {}
            row |= type_accuracies(whole, self._scored_types) if self._scored_types else {}
            row |= type_f1_scores(complete, self._scored_types) if is_complete.any() else {}
        return rows

    @cached_property
    def resampled(self) -> dict[str, np.ndarray]:
        """Each score in each resample of the patients. The resamples are the same for every model."""
        rows = self._summed(self.fields, patient_resamples([field.patient for field in self.fields]))
        return {name: np.array([row[name] for row in rows]) for name in self.overall if name not in _COUNTS}

    @property
    def patients(self) -> int:
        return len({field.patient for field in self.fields})

    def intervals(self, less: "NucleiScores | None" = None) -> dict[str, tuple[float, float, float]]:
        """Each score, or its lead over another model's, with the ends of its 95% interval over patients."""
        intervals = {}
        for name, values in self.resampled.items():
            if less is None or name in less.resampled:
                values = values - (less.resampled[name] if less else 0)
                is_known = self.patients > 1 and not np.isnan(values).all()
                low, high = np.nanpercentile(values, [2.5, 97.5]).tolist() if is_known else (np.nan, np.nan)
                intervals[name] = (self.overall[name] - (less.overall[name] if less else 0), low, high)
        return intervals

    def confusion_table(self) -> Table | None:
        if not (self.types and self.classes):
            return None
        columns = [*self.types, *([None] if any(field.is_complete for field in self.fields) else [])]
        rows = [[name, *(self.confusion[name, found] for found in columns)] for name in self.classes]
        if None in columns:
            rows.append(["(spurious)", *(self.confusion[None, found] for found in self.types), ""])
        return ["true class", *(name or "(missed)" for name in columns)], rows

    def as_dict(self) -> dict[str, Any]:
        described = {
            "intervals": {name: ends[1:] for name, ends in self.intervals().items()},
            "patients": self.patients,
        }
        if table := self.confusion_table():
            described["confusion"] = {row[0]: dict(zip(table[0][1:], row[1:], strict=True)) for row in table[1]}
        return {**super().as_dict(), **described}


class Comparison(Scores):
    """Several models on the same fields: each one's scores, and each later one's lead over the first."""

    def __init__(self, models: Sequence[NucleiScores]) -> None:
        self.models = models
        self.entries = {scores.model: scores.intervals() for scores in models}
        self.entries |= {f"{other.model} minus {models[0].model}": other.intervals(models[0]) for other in models[1:]}
        self.names = list(dict.fromkeys(name for entry in self.entries.values() for name in entry))
        inputs = [file for scores in models for file in scores.inputs]
        super().__init__([(scores.model, scores.overall) for scores in models], {}, inputs)

    def table(self) -> Table:
        """A row for each model. The ends of the intervals follow all the scores."""
        columns = [(name, 0) for name in self.names] + [(name, end) for name in self.names for end in (1, 2)]
        rows = [
            [model, *(cell(entry[name][part]) if name in entry else "" for name, part in columns)]
            for model, entry in self.entries.items()
        ]
        return ["model", *(name + ("", "_low", "_high")[part] for name, part in columns)], rows

    def confusion_table(self) -> Table | None:
        tables = [(scores.model, table) for scores in self.models if (table := scores.confusion_table())]
        columns = sorted(dict.fromkeys(name for _, table in tables for name in table[0]), key="(missed)".__eq__)
        rows = [
            [model, *(dict(zip(header, row, strict=True)).get(name, "") for name in columns)]
            for model, (header, body) in tables
            for row in body
        ]
        return (["model", *columns], rows) if rows else None

    def shown_tables(self) -> list[Table]:
        """Turned on its side, so that it fits a screen."""
        rows = [[name, *(_with_interval(entry.get(name)) for entry in self.entries.values())] for name in self.names]
        corner = f"95% intervals over {self.models[0].patients} patients"
        return list(filter(None, [([corner, *self.entries], rows), self.confusion_table()]))

    def as_dict(self) -> dict[str, Any]:
        models = [{"model": scores.model, **scores.as_dict()} for scores in self.models]
        return {"models": models, "differences": dict(list(self.entries.items())[len(models) :])}


def _with_interval(estimate: tuple[float, float, float] | None) -> str:
    if estimate is None or np.isnan(estimate[0]):
        return ""
    return f"{estimate[0]:.3f}" if np.isnan(estimate[1]) else "{:.3f} ({:.3f} to {:.3f})".format(*estimate)
