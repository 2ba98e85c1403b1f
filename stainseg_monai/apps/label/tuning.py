"""One round: fine-tune the served model on the corrections, and serve the result if it is no worse."""

import json
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from ignite.engine import Engine, Events

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.apps.label.corrections import Region
from stainseg_monai.apps.label.gate import judge_round
from stainseg_monai.apps.label.held_back import check_enough, divide
from stainseg_monai.apps.label.rounds import Rounds
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.annotations.classes import matching_type
from stainseg_monai.io.tables import table_bytes
from stainseg_monai.training.launch import train_bundle
from stainseg_monai.workflows.evaluation import score_model

logger = logging.getLogger(__name__)

STEPS_PER_EPOCH = 25
_MM2_PER_EPOCH, _FEWEST_EPOCHS, _MOST_EPOCHS = 0.03, 4, 40
LEARNING_RATE = 0.002
_AUGMENTATION = {"stain_strength": 0.4, "chromatin_prob": 0.1}  # mild, as the corrections are in the lab's own stains


def default_epochs(regions: Sequence[Region]) -> int:
    """A round grows with the corrected area, so that a few regions are learnt quickly and not by heart."""
    mm2 = sum(region.box.area * region.mpp**2 for region in regions) / 1e6
    return min(max(round(mm2 / _MM2_PER_EPOCH), _FEWEST_EPOCHS), _MOST_EPOCHS)


def train_round(
    rounds: Rounds,
    regions: Sequence[Region],
    epochs: int | None = None,
    learning_rate: float = LEARNING_RATE,
    pretrained: bool = True,
) -> dict[str, Any]:
    """Train and judge one round, and return its entry in the history."""
    check_enough(regions)
    with rounds.exclusively():
        served, scratch = rounds.served(), rounds.folder / "in_training"
        shutil.rmtree(scratch, ignore_errors=True)  # left by a round that was killed
        scratch.mkdir()
        try:
            manifest, nuclei = _write_manifest(regions, served.spec.types, scratch)
            candidate = scratch / rounds.next_name()
            steps = (epochs or default_epochs(regions)) * STEPS_PER_EPOCH
            settings = {"steps_per_epoch": steps, "learning_rate": learning_rate}
            settings["seed"] = len(rounds.read()["rounds"])  # or a rejected round would only repeat itself
            report = partial(rounds.note_progress, steps=steps)
            _train(served, manifest, candidate, report, init=served if pretrained else None, **settings)
            # Both are scored by the analysis that clients get, which may run in integers.
            scores = (
                score_model(Analyzer(model, "none"), manifest, "validation") for model in (served, Bundle(candidate))
            )
            outcome = {
                **judge_round(*scores),
                "regions": len(regions),
                "nuclei_learnt": nuclei["train"],
                "nuclei_held_back": nuclei["validation"],
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            }
            outcome["verdict"] += _unlearnt_classes(regions, served.spec.types)
            entry = rounds.record(candidate, outcome)
        finally:
            shutil.rmtree(scratch)
    logger.info("%s: %s", rounds.name, rounds.summary())
    return entry


def _write_manifest(regions: Sequence[Region], types: Sequence[str], folder: Path) -> tuple[Path, dict[str, int]]:
    """Return the manifest, and the number of nuclei in each split. Type maps number the model's `types` from 1."""
    rows, nuclei = [], {"train": 0, "validation": 0}
    for index, part in enumerate(divide(regions)):
        region = part.region
        image, label, type_map = f"{index}.png", f"{index}.tif", f"{index}_types.tif" if types and region.types else ""
        shutil.copyfile(region.image, folder / image)
        tifffile.imwrite(folder / label, part.labels, compression="zlib")
        if type_map:
            numbers = {name: number for number, name in enumerate(types, start=1)}
            lookup = np.array([0, *(numbers.get(matching_type(name, types), 0) for name in region.classes)], np.uint8)
            tifffile.imwrite(folder / type_map, lookup[tifffile.imread(region.types)], compression="zlib")
        rows.append([image, label, type_map, part.split, repr(region.mpp), region.slide])
        nuclei[part.split] += part.nuclei
    (folder / "classes.json").write_text(json.dumps(dict(enumerate(types, start=1))))
    (folder / "corrections.csv").write_bytes(table_bytes(["image", "label", "types", "split", "mpp", "patient"], rows))
    return folder / "corrections.csv", nuclei


def _unlearnt_classes(regions: Sequence[Region], types: Sequence[str]) -> str:
    names = sorted({name for region in regions for name in region.classes if matching_type(name, types) not in types})
    return f" The model has no type for {', '.join(names)}, so only those outlines were learnt." if names else ""


@dataclass(frozen=True)
class _Progress:
    """A training handler that reports the step that is done."""

    report: Callable[[int], None]

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED(every=5), lambda: self.report(trainer.state.iteration))


def _train(served: Bundle, manifest: Path, output: Path, report: Callable[[int], None], **settings: Any) -> None:
    """The last weights are kept, so the held-back labels judge a single candidate, and do not pick the luckiest."""
    fixed = {"epochs": 1, "keep_last": True, "types": list(served.spec.types), "reference": served.reference_file}
    handlers = {"progress": _Progress(report), "train::trainer::train_handlers": "$[*@train::handlers, @progress]"}
    given = {"dataset_dir": manifest, "output_dir": output, "model_name": output.name}
    train_bundle(
        "stainseg_fast", architecture=served.architecture, **given, **fixed, **handlers, **_AUGMENTATION, **settings
    )
    shutil.rmtree(output / "training")
