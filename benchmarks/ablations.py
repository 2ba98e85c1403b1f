"""3SGAN's ablations and baselines at one small budget: python benchmarks/ablations.py [ROW...]

All start from no weights, on the first labelled pair. They are scored on ten of the lab's unlabelled images, whose
labels training never sees, so choosing by this table touches no test split.
"""

import sys
from pathlib import Path

import numpy as np
from common import ROOT, WORK, print_table, stainseg
from few_label_data import in_fixed_order, monuseg_pair

from stainseg_monai import Analyzer
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.segmentation import segmentation_scores

MINUTES = 1.5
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
    "rule agreement": ("AttCycle", "agreement", 600),
    "rule generous": ("AttCycle", "generous", 600),
    "rule paper": ("AttCycle", "paper", 600),
    "rule all": ("AttCycle", "all", 600),
    "35 patches": ("AttCycle", "agreement", 35),
    "self-training": ("U-Net", "all", 600),
}


def train(row: str) -> Path:
    labelled, unlabelled = monuseg_pair(1)
    options = {"labelled": labelled, "reference": REFERENCE, "mpp": 0.25, "minutes": MINUTES, "output": FOLDER / row}
    if (FOLDER / row / "done").exists():
        return FOLDER / row
    if row in SECOND_STAGE:
        earlier, rule, patches = SECOND_STAGE[row]
        model, labels = train(earlier), FOLDER / f"{row} labels"
        if not labels.exists():
            stainseg("pseudolabel", unlabelled, model=model, rule=rule, patches=patches, output=labels)
        (FOLDER / "free.yaml").write_text("retention: 0")  # the first stage knows nothing that could be forgotten
        stainseg("train", "fast", pseudo_labels=labels, init=model, config=FOLDER / "free.yaml", **options)
    else:
        command, overlay = ONE_STAGE[row]
        options |= {"config": ROOT / "configs" / f"{overlay}.yaml"} if overlay else {}
        stainseg("train", command, **options, **({"unlabelled": unlabelled} if command == "teacher" else {}))
    (FOLDER / row / "done").touch()
    return FOLDER / row


def score(folder: Path) -> list[object]:
    bundle, vahadane = Bundle(folder), Analyzer(reference=REFERENCE)
    has_nuclei = "nucleus" in bundle.channels
    analyzer = Analyzer(folder if has_nuclei else "fast", folder if bundle.restains else "none")
    scores = []
    for entry in in_fixed_order("monuseg")[4:14]:
        rgb = read_image(entry.image)
        result = analyzer(rgb, entry.mpp)
        nuclei = segmentation_scores(result.labels, read_labels(entry.label)) if has_nuclei else {}
        colour = colour_scores(result.normalized, vahadane(rgb, entry.mpp).normalized) if bundle.restains else {}
        scores.append(nuclei | colour)
    names = ("f1", "aji", "pq", "psnr", "ssim")
    return [float(np.mean([row[name] for row in scores])) if name in scores[0] else "" for name in names]


def main(rows: list[str]) -> None:
    folders = {row: train(row) for row in rows}
    print_table(["", "F1", "AJI", "PQ", "PSNR to Vahadane", "SSIM"], [[row, *score(folders[row])] for row in rows])


if __name__ == "__main__":
    main(sys.argv[1:] or [*ONE_STAGE, *SECOND_STAGE])
