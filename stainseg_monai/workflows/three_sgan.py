"""3SGAN from end to end: teacher, selection, student, and distillation into the fast network."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.tables import as_columns, write_table
from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES
from stainseg_monai.networks.loading import load_network
from stainseg_monai.networks.precision import pick_device
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.budget import Budget
from stainseg_monai.training.data.datasets import FieldDataset
from stainseg_monai.training.data.fields import Field, load_fields, tissue_patches
from stainseg_monai.training.data.splits import LabelledFields
from stainseg_monai.training.handlers.checkpoints import CHECKPOINT
from stainseg_monai.training.launch import read_overlay, train_bundle
from stainseg_monai.training.pseudo_labels import INDEX, PseudoLabeller
from stainseg_monai.training.selection import DEFAULT_RULE, FROM_SCRATCH_RULE, RULES
from stainseg_monai.training.validation.evaluator import score_fields
from stainseg_monai.transforms import ToModelGridd

logger = logging.getLogger(__name__)

RUN_FORMAT = 1
_STAGES = {"teacher": "teacher", "student": "student", "distilled": "fast"}  # each one's shipped model
_TIME_SHARES = {"teacher": 0.27, "student": 0.25, "distilled": 0.38}
_LABELLING_SHARE = 0.05
_HELD_OUT = 0.2  # of the patients, for validation and again for testing
_MAX_PATCHES = 600


@dataclass
class _Progress:
    """Kept in the output folder, so that a stopped run goes on where it was."""

    identity: dict[str, Any]
    seconds: float = 0.0  # when the last finished step ended
    finished: list[str] = field(default_factory=list)
    format: int = RUN_FORMAT


class ThreeSgan:
    """The last stage's bundle is `output` itself; the others, and their labels, are under `output/training`.

    `config` is a YAML file with a section for any of `teacher`, `student`, `distilled` and `pseudo_labels`. A stage's
    section holds settings for its train.yaml, or names an overlay file; null leaves the stage out.
    """

    def __init__(
        self,
        labelled: Path,
        unlabelled: Path,
        reference: Path | None,
        output: Path,
        mpp: float | None = None,
        minutes: float | None = None,
        from_shipped: bool = True,
        config: Path | None = None,
        device: str = "auto",
        seconds_spent: float = 0.0,
    ) -> None:
        self._budget = Budget(minutes, seconds_spent)
        self._output, self._work, self._mpp, self._device = output, output / "training", mpp, device
        self._labelled, self._unlabelled, self._reference, self._from_shipped = (
            labelled,
            unlabelled,
            reference,
            from_shipped,
        )
        sections = _read_sections(config)
        rule = DEFAULT_RULE if from_shipped else FROM_SCRATCH_RULE
        self._selection = {"rule": rule, "limit": None, **(sections.pop("pseudo_labels") or {})}
        self._stages = {name: settings for name, settings in sections.items() if settings is not None}
        paths = [path and str(path.resolve()) for path in (labelled, unlabelled, reference)]
        self._progress = self._open(
            {"paths": paths, "mpp": mpp, "shipped": from_shipped, **sections, **self._selection}
        )
        self._budget.spent_before += self._progress.seconds

    def run(self) -> str:
        """Returns the table that compares the stages."""
        fields, patches = self._check_inputs()
        self._save()
        labeller: Path | None = None
        for stage in self._stages:
            labels = self._label(labeller, patches, self._work / f"{stage}_labels") if labeller else None
            self._train(stage, labeller, labels)
            labeller = self._folder(stage)
        return self._compare(fields)

    def _open(self, identity: dict[str, Any]) -> _Progress:
        if not (self._work / "3sgan.json").exists():
            if self._output.exists() and any(self._output.iterdir()):
                raise StainsegError(f"{self._output}: holds files that are not this run's; name a new folder")
            return _Progress(identity)
        stored = json.loads((self._work / "3sgan.json").read_bytes())
        if stored["format"] > RUN_FORMAT:
            raise StainsegError(f"{self._output}: written by a newer stainseg; upgrade to resume it")
        progress = _Progress(**stored)
        if progress.identity != identity:
            raise StainsegError(
                f"{self._output}: holds a run on other data or settings; repeat those, or name a new folder"
            )
        return progress

    def _save(self) -> None:
        write_bytes(self._work / "3sgan.json", json.dumps(asdict(self._progress), indent=2).encode())

    def _finish(self, step: str) -> None:
        self._progress.finished.append(step)
        self._progress.seconds = self._budget.spent
        self._save()

    def _check_inputs(self) -> tuple[LabelledFields, list[Field]]:
        """Read every label now, so that a bad one stops the run before it starts."""
        pick_device(self._device)
        if self._selection["rule"] not in RULES:
            raise StainsegError(f"unknown rule {self._selection['rule']!r}; use {', '.join(RULES)}")
        fields = LabelledFields(self._labelled, _HELD_OUT, _HELD_OUT)
        for _ in load_fields([*fields.train, *fields.validation, *fields.test], self._mpp):
            pass
        if self._reference:
            Reference.open(self._reference)
            tissue_patches(self._reference, self._mpp, 1)
        patches = tissue_patches(self._unlabelled, self._mpp, max(_MAX_PATCHES, 2 * (self._selection["limit"] or 0)))
        return fields, patches

    def _folder(self, stage: str) -> Path:
        return self._output if stage == list(self._stages)[-1] else self._work / stage

    def _seconds_for(self, share: float) -> float:
        """`share` of the time that is left, among the steps that are left."""
        waiting = [stage for stage in self._stages if stage not in self._progress.finished]
        unlabelled = [stage for stage in list(self._stages)[1:] if f"{stage}_labels" not in self._progress.finished]
        total = sum(_TIME_SHARES[stage] for stage in waiting) + _LABELLING_SHARE * len(unlabelled)
        return max(0.01, 0.98 * self._budget.left * share / total)

    def _label(self, labeller: Path, patches: list[Field], folder: Path) -> Path:
        if folder.name not in self._progress.finished:
            if not (folder / INDEX).exists():
                seconds = self._seconds_for(2 * _LABELLING_SHARE)
                PseudoLabeller(labeller, self._selection["rule"], self._device).write(
                    patches, folder, self._selection["limit"], seconds
                )
            self._finish(folder.name)
        return folder

    def _train(self, stage: str, previous: Path | None, labels: Path | None) -> None:
        if stage in self._progress.finished:
            return
        logger.info("Training the %s model", stage)
        folder, seconds = self._folder(stage), self._seconds_for(_TIME_SHARES[stage])
        if (folder / CHECKPOINT).exists():
            self._budget.spent_before += torch.load(folder / CHECKPOINT, "cpu", weights_only=True, mmap=True)["seconds"]
        own = dict(self._stages[stage])
        model = own.pop("model", _STAGES[stage])
        settings = {
            "dataset_dir": self._labelled,
            "unlabelled_dir": self._unlabelled,
            "reference": self._reference,
            "pseudo_labels": labels,
            "output_dir": folder,
            "mpp": self._mpp,
            "minutes": seconds / 60 if seconds < float("inf") else None,
            "init": model if self._from_shipped else previous,
            "keep_stain": not self._from_shipped,
            "device_name": self._device,
            "epochs": 16 if seconds == float("inf") else 10_000,
            "steps_per_epoch": 250,
            **({"learning_rate": 0.0015} if self._from_shipped else {}),
            "validation_share": _HELD_OUT,
            "test_share": _HELD_OUT,
        }
        train_bundle(f"stainseg_{model}", **{**settings, **own})
        self._finish(stage)

    def _compare(self, fields: LabelledFields) -> str:
        models = {"fast, as shipped": Bundle.find("fast")} if self._from_shipped else {}
        models |= {stage: Bundle(self._folder(stage)) for stage in self._stages}
        rows = []
        for split, items in (("validation", fields.validation), ("test", fields.test)):
            dataset = FieldDataset(items, ToModelGridd(Bundle.find("fast").settings["mpp"]), self._mpp)
            for name, bundle in models.items() if items else ():
                scores = score_fields(load_network(bundle), bundle, dataset, pick_device(self._device))
                rows.append([name, split, *(round(scores[score], 4) for score in SEGMENTATION_SCORES)])
        header = ["stage", "split", *SEGMENTATION_SCORES]
        write_table(self._output / "stages.csv", header, rows)
        return as_columns(header, rows)


def _read_sections(config: Path | None) -> dict[str, Any]:
    sections: dict[str, Any] = {name: {} for name in [*_STAGES, "pseudo_labels"]}
    for name, section in (read_overlay(config) if config else {}).items():
        if name not in sections or not isinstance(section, Mapping | str | None):
            raise StainsegError(f"{config}: unknown section {name!r}; use {', '.join(sections)}")
        sections[name] = read_overlay(config.parent / section) if config and isinstance(section, str) else section
    if all(sections[stage] is None for stage in _STAGES):
        raise StainsegError(f"{config}: leaves out every stage; keep at least one")
    return sections
