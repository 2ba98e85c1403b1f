"""Score models on the MoNuSeg and CoNSeP test splits: python benchmarks/accuracy.py [MODEL...]"""

import sys

from common import DATA, print_table

from stainseg_monai import Analyzer
from stainseg_monai.analysis.evaluation import score_model
from stainseg_monai.io.bundle import SHIPPED


def main(models: list[str]) -> None:
    rows = [
        (model, name, *score_model(Analyzer(model, "none"), DATA / "nuclei" / name, "test").overall.values())
        for name in ("monuseg", "consep")
        for model in models
    ]
    print_table(["Model", "Test split", "F1", "mIoU", "AJI", "PQ"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or list(SHIPPED))
