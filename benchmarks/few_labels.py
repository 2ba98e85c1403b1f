"""3SGAN with 2 of MoNuSeg's 37 training images labelled: python benchmarks/few_labels.py [PAIR...]

The baseline and the whole of 3SGAN get the same CPU time, and both start from no weights. The baseline has 3SGAN's
steps and augmentation, so what it lacks is the unlabelled images.
"""

import sys
from pathlib import Path

from common import DATA, print_table
from few_label_data import monuseg_pair
from few_label_runs import on_cpu_time

from stainseg_monai import Analyzer
from stainseg_monai.io.manifest import read_manifest
from stainseg_monai.workflows.evaluation import score_model
from stainseg_monai.workflows.three_sgan.from_scratch import stage_settings

MINUTES = 9


def train(pair: int) -> dict[str, Path]:
    labelled, unlabelled = monuseg_pair(pair)
    baseline, adapted = labelled.parent / "baseline", labelled.parent / "3sgan"
    options = {"labelled": labelled, "minutes": MINUTES}
    reference = read_manifest(labelled)[0].image
    on_cpu_time(
        "train", "3sgan", unlabelled=unlabelled, reference=reference, mpp=0.25, init="none", output=adapted, **options
    )
    on_cpu_time("train", "fast", output=baseline, settings=stage_settings("fast"), **options)
    stages = {stage: adapted / "training" / stage for stage in ("teacher", "student")}
    return {"labelled only": baseline, **stages, "distilled": adapted}


def main(pairs: list[int]) -> None:
    rows = []
    for pair in pairs:
        for name, folder in train(pair).items():
            analyzer = Analyzer(folder, "none")
            scores = [score_model(analyzer, DATA / "nuclei" / test, "test").overall for test in ("monuseg", "consep")]
            rows.append([pair, name, *scores[0].values(), *scores[1].values()])
    print_table(["Pair", "Model", "MoNuSeg F1", "mIoU", "AJI", "PQ", "CoNSeP F1", "mIoU", "AJI", "PQ"], rows)


if __name__ == "__main__":
    main([int(pair) for pair in sys.argv[1:]] or [1, 2])
