"""Does a lab with four labelled fields and fifteen minutes beat `fast`? python benchmarks/own_lab.py

CoNSeP stands for the lab: four training images with labels, the other 23 without, and its test split to score on.
"""

import time

from common import DATA, WORK, print_table, stainseg
from few_label_data import in_fixed_order, write_lab

from stainseg_monai import Analyzer
from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES
from stainseg_monai.workflows.evaluation import score_model


def main() -> None:
    entries, output = in_fixed_order("consep"), WORK / "own_lab" / "3sgan"
    labelled, unlabelled = write_lab(output.parent, entries[:4], entries[4:])
    started = time.monotonic()
    options = {"reference": entries[0].image, "mpp": 0.25, "minutes": 15, "output": output}
    stainseg("train", "3sgan", labelled=labelled, unlabelled=unlabelled, **options)
    print(f"The command took {(time.monotonic() - started) / 60:.1f} minutes.\n")
    rows = [
        [
            name,
            *map(score_model(Analyzer(model, "none"), DATA / "nuclei/consep", "test").overall.get, SEGMENTATION_SCORES),
        ]
        for name, model in (("fast", "fast"), ("adapted", output))
    ]
    print_table(["Model", "F1", "mIoU", "AJI", "PQ"], rows)


if __name__ == "__main__":
    main()
