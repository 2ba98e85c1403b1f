"""3SGAN's ablations and baselines at one small budget of CPU time: python benchmarks/ablations.py [ROW...]

All start from no weights, on the first labelled pair, and a generator trains the whole cycle in every step, as in the
paper. They are scored on ten of the lab's unlabelled images, whose labels training never sees, so choosing by this
table touches no test split.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from common import ROOT, WORK, print_table
from few_label_data import in_fixed_order, monuseg_pair
from few_label_runs import on_cpu_time

from stainseg_monai import Analyzer
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.training.launch import read_overlay
from stainseg_monai.transforms import NormalizeStain
from stainseg_monai.workflows.three_sgan.from_scratch import stage_settings

MINUTES, PATCHES = 0.6, 70
FOLDER = WORK / "ablations"
REFERENCE = in_fixed_order("monuseg")[0].image
ONE_STAGE = {  # command and overlay
    "AttCycle": ("teacher", None),
    "paper's losses alone": ("teacher", "ablations/paper_losses"),
    "ScCycle": ("teacher", "ablations/sccycle"),
    "mCycle": ("teacher", "ablations/mcycle"),
    "2SGAN": ("teacher", "ablations/2sgan"),
    "CycleGAN": ("teacher", "baselines/cyclegan"),
    "U-Net": ("fast", "baselines/unet"),
    "Attention U-Net": ("fast", "baselines/attention_unet"),
    "TransUNet": ("fast", "baselines/transunet"),
}
SECOND_STAGE = {  # a U-Net goes on from an earlier row with its labels: that row, the rule, and the patches tried
    "rule agreement": ("AttCycle", "agreement", PATCHES),
    "rule paper": ("AttCycle", "paper", PATCHES),
    "rule all": ("AttCycle", "all", PATCHES),
    "14 patches": ("AttCycle", "agreement", 14),
    "self-training": ("U-Net", "all", PATCHES),
}


def settings_of(command: str, overlay: str | None, start: Path | None) -> dict[str, object]:
    """3SGAN's settings for a run from no weights. An overlay's network gets the same widths as the others."""
    settings = read_overlay(ROOT / "configs" / f"{overlay}.yaml") if overlay else {}
    settings |= stage_settings(command, start) | {"crop_size": 64, "init": None}  # --init names the start
    return settings | ({"cycle_every": 1, "max_patches": PATCHES} if command == "teacher" else {})


def train(row: str) -> Path:
    labelled, unlabelled = monuseg_pair(1)
    options = {"labelled": labelled, "reference": REFERENCE, "mpp": 0.25, "minutes": MINUTES, "output": FOLDER / row}
    if row in SECOND_STAGE:
        earlier, rule, patches = SECOND_STAGE[row]
        command, overlay, model, labels = "fast", None, train(earlier), FOLDER / f"{row} labels"
        on_cpu_time("pseudolabel", unlabelled, model=model, rule=rule, patches=patches, output=labels)
        options |= {"pseudo_labels": labels, "init": model}
    else:
        command, overlay = ONE_STAGE[row]
        options |= {"unlabelled": unlabelled} if command == "teacher" else {}
    on_cpu_time("train", command, settings=settings_of(command, overlay, options.get("init")), **options)
    return FOLDER / row


@cache
def by_vahadane(image: Path) -> np.ndarray:
    return NormalizeStain("vahadane", REFERENCE)(read_image(image))


def score(folder: Path) -> list[object]:
    bundle = Bundle(folder)
    has_nuclei = "nucleus" in bundle.channels
    analyzer = Analyzer(folder if has_nuclei else "fast", folder if bundle.restains else "none")
    scores = []
    for entry in in_fixed_order("monuseg")[4:14]:
        rgb = read_image(entry.image)
        result = analyzer(rgb, entry.mpp)
        nuclei = segmentation_scores(result.labels, read_labels(entry.label)) if has_nuclei else {}
        colour = colour_scores(result.normalized, by_vahadane(entry.image)) if bundle.restains else {}
        scores.append(nuclei | colour)
    names = ("f1", "aji", "pq", "psnr", "ssim")
    return [float(np.mean([row[name] for row in scores])) if name in scores[0] else "" for name in names]


def main(rows: list[str]) -> None:
    folders = {row: train(row) for row in rows}
    print_table(["", "F1", "AJI", "PQ", "PSNR to Vahadane", "SSIM"], [[row, *score(folders[row])] for row in rows])


if __name__ == "__main__":
    main(sys.argv[1:] or [*ONE_STAGE, *SECOND_STAGE])
