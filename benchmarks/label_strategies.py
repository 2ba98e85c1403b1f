"""Which strategy teaches the most for each region labelled? python benchmarks/label_strategies.py

Runs the Label app's own sampling, submission and training, without HTTP, on MoNuSeg's training split. MoNuSeg's labels
stand for the pathologist. Each fold scores on a third of the images and offers the others.
A finished run is not repeated.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import tifffile
from common import ROOT, WORK, print_table
from few_label_data import in_fixed_order
from label_chart import draw_chart
from label_client import outlines_of, submitted_xml

from stainseg_monai.apps.label.sampling import STRATEGIES, Sampler
from stainseg_monai.apps.label.tuning import train_round
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.manifest import Entry
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores

FOLDER = WORK / "label_strategies"
FOLDS = 3
REGION = (333, 333)
REGIONS_AT_ROUND = (8, 16, 32, 64)
EPOCHS = 10


def open_lab(folder: Path, offered: list[Entry]) -> Workspace:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for entry in offered:
        per_cm = (1e4 / entry.mpp,) * 2
        tifffile.imwrite(
            folder / f"{entry.image.stem}.tif", read_image(entry.image), resolution=per_cm, resolutionunit=3
        )
    return Workspace(folder)


def mean_aji(lab: Workspace, entries: list[Entry]) -> float:
    found = ((lab.analyzer()(read_image(entry.image), entry.mpp).labels, read_labels(entry.label)) for entry in entries)
    return float(np.mean([segmentation_scores(*pair)["aji"] for pair in found]))


def simulate(strategy: str, fold: int) -> list[dict]:
    entries = in_fixed_order("monuseg")
    scored = entries[fold::FOLDS]
    offered = {entry.image.stem: entry for entry in entries if entry not in scored}
    lab = open_lab(FOLDER / "lab", list(offered.values()))
    sampler, xml = Sampler(lab.studies, lab.corrections, seed=fold), FOLDER / "lab" / "submitted.xml"
    curve = [{"regions": 0, "aji": mean_aji(lab, scored)}]
    for regions in REGIONS_AT_ROUND:
        while len(lab.corrections.all()) < regions:
            region = sampler.next(strategy, lab.analyzer(), REGION)
            xml.write_bytes(submitted_xml(outlines_of(read_labels(offered[region.image].label)), region.box))
            lab.corrections.add(region.image, xml)
        outcome = train_round(lab.model(), lab.corrections.regions(), EPOCHS)
        curve.append({**outcome, "aji": mean_aji(lab, scored)})
    return curve


def saved(strategy: str, fold: int) -> list[dict]:
    file = FOLDER / f"{strategy}_{fold}.json"
    if not file.exists():
        write_bytes(file, json.dumps(simulate(strategy, fold), indent=2).encode())
    return json.loads(file.read_bytes())


def main() -> None:
    runs = [{strategy: saved(strategy, fold) for strategy in STRATEGIES} for fold in range(FOLDS)]
    aji = {name: np.array([[point["aji"] for point in run[name]] for run in runs]) for name in STRATEGIES}
    rows = []
    for name, folds in aji.items():
        lead = (folds - aji["random"])[:, 1:].mean(axis=1)
        nuclei = np.mean([run[name][-1]["nuclei_learnt"] + run[name][-1]["nuclei_held_back"] for run in runs])
        accepted = sum(point["accepted"] for run in runs for point in run[name][1:])
        by_fold = ", ".join(f"{value:+.3f}" for value in lead)
        rows.append([name, *folds.mean(axis=0), folds[:, 1:].mean(), by_fold, round(nuclei), accepted])
    counts = (0, *REGIONS_AT_ROUND)
    print_table(["Strategy", *map(str, counts), "Mean", "Over random, by fold", "Nuclei", "Rounds accepted"], rows)
    first = [run[name][1] for run in runs for name in STRATEGIES]
    before, after = (np.mean([outcome[key] for outcome in first]) for key in ("aji_before", "aji_after"))
    print(f"On the held-back labels, the first round took AJI from {before:.3f} to {after:.3f}.")
    draw_chart(ROOT / "docs" / "label_strategies.svg", counts, aji)


if __name__ == "__main__":
    main()
