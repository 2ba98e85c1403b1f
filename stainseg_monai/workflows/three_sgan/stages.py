"""Run 3SGAN's stages one after another within one budget of time, and compare their models."""

import logging
from dataclasses import replace
from pathlib import Path

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.ownership import Guard, opens_with
from stainseg_monai.io.sources import files_of
from stainseg_monai.io.tables import as_columns, table_bytes
from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES
from stainseg_monai.networks.precision import pick_device
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.budget import Budget
from stainseg_monai.training.data.fields import Field, load_fields
from stainseg_monai.training.data.fingerprints import digest_of_fields, reference_digest, source_digest
from stainseg_monai.training.data.patches import tissue_patches
from stainseg_monai.training.data.pseudo_labels import INDEX
from stainseg_monai.training.data.splits import LabelledFields
from stainseg_monai.training.launch import train_bundle
from stainseg_monai.training.run_folder import RunFolder
from stainseg_monai.training.validation.evaluator import evaluator_of, judge_fields
from stainseg_monai.training.verdict import UNCHANGED, Verdict
from stainseg_monai.workflows.pseudo_labelling.labeller import PseudoLabeller
from stainseg_monai.workflows.three_sgan.plan import HELD_OUT, Plan
from stainseg_monai.workflows.three_sgan.record import Record

logger = logging.getLogger(__name__)

_LABELLING_SHARE = 0.05
_MAX_PATCHES = 600
_SHIPPED = "fast, as shipped"


class ThreeSgan:
    """The last stage's bundle is `output` itself; the others, and their labels, are under `output/training`.

    Args:
        plan: the inputs and settings.
        output: a new folder, or that of a stopped run with the same plan.
        budget: the limit on the time of all stages together.
    """

    def __init__(self, plan: Plan, output: Path, budget: Budget) -> None:
        self._output, self._budget, self._record = output, budget, Record(output)
        self._plan = replace(plan, as_in_format_2=self._record.began_before_format_3)
        budget.spent_before += self._record.seconds

    def run(self) -> tuple[str, Verdict]:
        """Returns the table that compares the stages, and the verdict on the last one."""
        fields, patches = self._check_inputs()
        labeller: Path | None = None
        for stage in self._plan.stages:
            labels = self._label(labeller, patches, f"{stage}_labels") if labeller else None
            self._train(stage, labeller, labels)
            labeller = self._folder(stage)
        return self._compare(fields)

    def _check_inputs(self) -> tuple[LabelledFields, list[Field]]:
        """Read every label now, so that a bad one stops the run before it writes anything."""
        plan, sizes = self._plan, (self._plan.mpp, self._plan.default_mpp)
        pick_device(plan.device)
        plan.check()
        fields = LabelledFields(
            plan.labelled, HELD_OUT, HELD_OUT, None, *sizes, plan.classes, self._record.began_in_format_1
        )
        splits = (fields.train, fields.validation, fields.test)
        if plan.reference:
            Reference.open(plan.reference)
            tissue_patches(plan.reference, 1, *sizes)
        count = max(_MAX_PATCHES, 2 * (plan.selection["limit"] or 0))
        patches = tissue_patches(plan.unlabelled, count, *sizes, test_images=fields.test_images)
        unlabelled = {patch["source"] for patch in patches}
        identity = {
            "the labelled images or labels": [digest_of_fields(load_fields(split)) for split in splits],
            "the unlabelled images": sorted(f"{source_digest(source)} {source.mpp}" for source in unlabelled),
            "reference": reference_digest(plan.reference),
            "mpp": plan.mpp,
            "default_mpp": plan.default_mpp,
            "shipped": plan.from_shipped,
            "minutes": self._budget.minutes,
            **{name: section for name, section in plan.sections.items() if name != "pseudo_labels"},
            **plan.selection,
        }
        files = files_of(unlabelled | {field["source"] for split in splits for field in split})
        self._record.begin(identity, plan.stages[-1], files)
        return fields, patches

    def _folder(self, stage: str) -> Path:
        return self._output if stage == self._plan.stages[-1] else self._output / "training" / stage

    def _seconds_for(self, share: float) -> float:
        """`share` of the time that is left, among the steps that are left."""
        stages, finished = self._plan.stages, self._record.finished
        total = sum(self._plan.time_shares[stage] for stage in stages if stage not in finished)
        total += _LABELLING_SHARE * sum(f"{stage}_labels" not in finished for stage in stages[1:])
        return max(0.01, 0.98 * self._budget.left * share / total)

    def _label(self, labeller: Path, patches: list[Field], step: str) -> Path:
        folder, selection = self._output / "training" / step, self._plan.selection
        if step not in self._record.finished:
            if not (folder / INDEX).exists():
                model = PseudoLabeller(labeller, selection["rule"], self._plan.device)
                model.write(patches, folder, selection["limit"], self._seconds_for(2 * _LABELLING_SHARE))
            self._record.finish(step, self._budget.spent)
        return folder

    def _train(self, stage: str, previous: Path | None, labels: Path | None) -> None:
        if stage in self._record.finished:
            return
        logger.info("Training the %s model", stage)
        stored, seconds = RunFolder(self._folder(stage)).stored, self._seconds_for(self._plan.time_shares[stage])
        self._budget.spent_before += stored.get("seconds", 0.0)
        length = {"epochs": 16} if self._budget.minutes is None else {"epochs": 10_000, "minutes": seconds / 60}
        places = {"pseudo_labels": labels, "output_dir": self._folder(stage)}
        bundle, settings = self._plan.training(stage, previous, **length, **places)
        if stored.get("progress", 0) < 1 or not stored["best"]:
            train_bundle(bundle, **settings, **{"fields::as_in_format_1": self._record.began_in_format_1})
        self._record.finish(stage, self._budget.spent)

    def _compare(self, fields: LabelledFields) -> tuple[str, Verdict]:
        """The verdict rests on the test fields where there are any, since those chose no weights."""
        models = {
            _SHIPPED: Bundle.shipped("fast"),
            **{stage: Bundle(self._folder(stage)) for stage in self._plan.stages},
        }
        splits = {"validation": fields.validation} | ({"test": fields.test} if fields.test else {})
        rows, findings = [], {}
        for split, items in splits.items():
            for name, bundle in models.items():
                evaluator = evaluator_of(bundle, items, pick_device(self._plan.device))
                evaluator.run()
                findings[name] = evaluator.findings
                if self._plan.from_shipped or name != _SHIPPED:
                    scores = evaluator.state.metrics
                    rows.append(
                        [name, split, *(round(scores.get(score, float("nan")), 4) for score in SEGMENTATION_SCORES)]
                    )
        header = ["stage", "split", *SEGMENTATION_SCORES]
        Guard(is_legacy=opens_with(b"stage,split,")).write(self._output / "stages.csv", table_bytes(header, rows))
        if self._plan.from_shipped and RunFolder(self._output).stored["best"]["step"] == 0:
            return as_columns(header, rows), UNCHANGED
        before, after = findings[_SHIPPED], findings[self._plan.stages[-1]]
        verdict = judge_fields(before, after, "`fast` as shipped", fields.test or fields.validation, fields.train)
        return as_columns(header, rows), verdict
