"""Does a lab with four labelled fields and a few CPU-minutes beat `fast`? python benchmarks/own_lab.py [MINUTES]

CoNSeP stands for the lab: four training images with labels, the other 23 without, and its test split to score on.
"""

import sys

from common import DATA, WORK, print_table
from few_label_data import in_fixed_order, write_lab
from few_label_runs import on_cpu_time

from stainseg_monai import Analyzer
from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES
from stainseg_monai.workflows.evaluation import score_model


def main(minutes: str = "15") -> None:
    entries, output = in_fixed_order("consep"), WORK / "own_lab" / "3sgan"
    labelled, unlabelled = write_lab(output.parent, entries[:4], entries[4:])
    options = {"reference": entries[0].image, "mpp": 0.25, "minutes": minutes, "output": output}
    on_cpu_time("train", "3sgan", labelled=labelled, unlabelled=unlabelled, **options)
    rows = [
        [
            name,
            *map(score_model(Analyzer(model, "none"), DATA / "nuclei/consep", "test").overall.get, SEGMENTATION_SCORES),
        ]
        for name, model in (("fast", "fast"), ("adapted", output))
    ]
    print_table(["Model", "F1", "mIoU", "AJI", "PQ"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
