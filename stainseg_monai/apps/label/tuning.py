"""One round: fine-tune the served model on the corrections, and serve the result if it is no worse."""

import logging
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.apps.label.corrections import Region
from stainseg_monai.apps.label.held_back import check_enough, divide
from stainseg_monai.apps.label.rounds import Rounds
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.tables import write_table
from stainseg_monai.training.launch import train_bundle
from stainseg_monai.workflows.evaluation import score_model

logger = logging.getLogger(__name__)

STEPS_PER_EPOCH = 25
EPOCHS = 20
LEARNING_RATE = 0.002
_AUGMENTATION = {"stain_strength": 0.4, "chromatin_prob": 0.1}  # mild, as the corrections are in the lab's own stains


def train_round(
    rounds: Rounds,
    regions: Sequence[Region],
    epochs: int = EPOCHS,
    learning_rate: float = LEARNING_RATE,
    pretrained: bool = True,
) -> dict[str, Any]:
    """Returns the round's entry in the history."""
    check_enough(regions)
    with rounds.exclusively():
        served, scratch = rounds.served(), rounds.folder / "in_training"
        shutil.rmtree(scratch, ignore_errors=True)  # left by a round that was killed
        scratch.mkdir()
        try:
            manifest, nuclei = _write_manifest(regions, scratch)
            candidate = scratch / rounds.next_name()
            settings = {"steps_per_epoch": epochs * STEPS_PER_EPOCH, "learning_rate": learning_rate}
            settings["seed"] = len(rounds.read()["rounds"])  # or a rejected round would only repeat itself
            _train(served, manifest, candidate, **settings, **({} if pretrained else {"init": None}))
            before, after = (_aji(model, manifest, nuclei["validation"]) for model in (served, Bundle(candidate)))
            outcome = {
                "accepted": after >= before,
                "aji_before": before,
                "aji_after": after,
                "regions": len(regions),
                "nuclei_learnt": sum(nuclei["train"]),
                "nuclei_held_back": sum(nuclei["validation"]),
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            }
            entry = rounds.record(candidate, outcome)
        finally:
            shutil.rmtree(scratch)
    logger.info("%s: %s", rounds.name, rounds.summary())
    return entry


def _write_manifest(regions: Sequence[Region], folder: Path) -> tuple[Path, dict[str, list[int]]]:
    """Also returns, for each split, the number of nuclei in each of its rows."""
    rows: list[list] = []
    nuclei: dict[str, list[int]] = {"train": [], "validation": []}
    for index, part in enumerate(divide(regions)):
        shutil.copyfile(part.region.image, folder / f"{index}.png")
        tifffile.imwrite(folder / f"{index}.tif", part.labels, compression="zlib")
        rows.append([f"{index}.png", f"{index}.tif", part.split, repr(part.region.mpp)])
        nuclei[part.split].append(part.nuclei)
    write_table(folder / "corrections.csv", ["image", "label", "split", "mpp"], rows)
    return folder / "corrections.csv", nuclei


def _train(served: Bundle, manifest: Path, output: Path, **settings: Any) -> None:
    """As one epoch: the held-back labels then judge a single candidate, and do not pick the luckiest of many."""
    given = {"dataset_dir": manifest, "output_dir": output, "epochs": 1, "init": served, **_AUGMENTATION, **settings}
    train_bundle(str(served.root.resolve()), keep_last=True, model_name=output.name, **given)
    shutil.rmtree(output / "training")


def _aji(model: Bundle, manifest: Path, nuclei: list[int]) -> float:
    """By the analysis that clients get. Each region weighs by its nuclei, and one that has none counts too."""
    scores = score_model(Analyzer(model, "none"), manifest, "validation")
    return float(np.average([row["aji"] for _, row in scores.rows], weights=np.add(nuclei, 1)))
