"""Do a few corrected regions help on other patients, and which strategy picks the best?

    python benchmarks/label_strategies.py [REGIONS...]

Runs the Label app's own sampling, submission, training and gate, with their default settings and without HTTP, on
MoNuSeg's training split. MoNuSeg's labels stand for the corrections. Each fold scores on a third of the patients and
offers the others. A round follows each given number of regions, by default 8. A finished run is not repeated.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import tifffile
from common import WORK, print_table
from few_label_data import in_fixed_order
from label_client import outlines_of, submitted_xml

from stainseg_monai.apps.label.sampling import STRATEGIES, Sampler
from stainseg_monai.apps.label.tuning import train_round
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.io.sources import Source
from stainseg_monai.metrics.segmentation import segmentation_scores

FOLDER = WORK / "label_strategies"
FOLDS = 3
REGION = (500, 500)  # 125 µm, about what the page asks for


def open_lab(folder: Path, offered: list[Source]) -> Workspace:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for source in offered:
        per_cm = (1e4 / source.mpp,) * 2
        rgb = read_image(source.image)
        tifffile.imwrite(folder / f"{source.image.stem}.tif", rgb, resolution=per_cm, resolutionunit=3)
    return Workspace(folder, normalizer="none")


def mean_aji(lab: Workspace, sources: list[Source]) -> float:
    pairs = ((lab.analyzer()(read_image(each.image), each.mpp).labels, read_labels(each.label)) for each in sources)
    return float(np.mean([segmentation_scores(*pair)["aji"] for pair in pairs]))


def simulate(strategy: str, fold: int, counts: list[int]) -> list[dict]:
    sources = in_fixed_order("monuseg")
    scored = sources[fold::FOLDS]
    offered = {source.image.stem: source for source in sources if source not in scored}
    lab = open_lab(FOLDER / "lab", list(offered.values()))
    sampler, xml = Sampler(lab.studies, lab.corrections, seed=fold), FOLDER / "lab" / "submitted.xml"
    curve = [{"regions": 0, "aji": mean_aji(lab, scored)}]
    for count in counts:
        while len(lab.corrections.all()) < count:
            region = sampler.next(strategy, lab.analyzer(), REGION)
            xml.write_bytes(submitted_xml(outlines_of(read_labels(offered[region.image].label)), region.box))
            lab.corrections.add(region.image, xml)
        curve.append({**train_round(lab.model(), lab.corrections.regions()), "aji": mean_aji(lab, scored)})
    return curve


def saved(strategy: str, fold: int, counts: list[int]) -> list[dict]:
    file = FOLDER / f"{'_'.join(map(str, [Bundle.shipped('fast').checksum[:8], strategy, fold, *counts]))}.json"
    if not file.exists():
        write_bytes(file, json.dumps(simulate(strategy, fold, counts), indent=2).encode())
    return json.loads(file.read_bytes())


def main(counts: list[int]) -> None:
    runs = {strategy: [saved(strategy, fold, counts) for fold in range(FOLDS)] for strategy in STRATEGIES}
    aji = {name: np.array([[point["aji"] for point in curve] for curve in curves]) for name, curves in runs.items()}
    rows = []
    for name, curves in runs.items():
        gain, lead = aji[name][:, -1] - aji[name][:, 0], aji[name][:, -1] - aji["random"][:, -1]
        by_fold = [", ".join(f"{value:+.3f}" for value in values) for values in (gain, lead)]
        nuclei = np.mean([curve[-1]["nuclei_learnt"] + curve[-1]["nuclei_held_back"] for curve in curves])
        accepted = sum(point["accepted"] for curve in curves for point in curve[1:])
        rows.append([name, *aji[name].mean(axis=0), *by_fold, round(nuclei), f"{accepted} of {FOLDS * len(counts)}"])
    columns = ["Gain, by fold", "Over `random`, by fold", "Nuclei labelled", "Rounds accepted"]
    print_table(["Strategy", *(f"AJI after {count}" for count in (0, *counts)), *columns], rows)
    first = [curve[1] for curves in runs.values() for curve in curves]
    before, after = (np.mean([outcome[key] for outcome in first]) for key in ("aji_before", "aji_after"))
    print(f"On the held-back labels, the first round took AJI from {before:.3f} to {after:.3f}.")


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [8])
