"""Score models on the test splits, and count nuclei on two scanners: python benchmarks/accuracy.py [MODEL...]"""

import sys

from common import DATA, print_table

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.workflows.evaluation import score_model

VARIANTS = {"": {}, ", precision `f32`": {"precision": "f32"}, ", quality `high`": {"quality": "high"}}


def row(model: str, variant: str) -> list[object]:
    analyzer = Analyzer(model, "none", **VARIANTS[variant])
    scores = [score_model(analyzer, DATA / "nuclei" / name, "test").overall for name in ("monuseg", "consep")]
    counts = [
        sum(analyzer(read_image(file), 0.25).count for file in (DATA / "stain/mitos/test" / scanner).iterdir())
        for scanner in ("aperio", "hamamatsu")
    ]
    gap = f"{counts[0]} and {counts[1]}: {2 * abs(counts[0] - counts[1]) / sum(counts):.1%}"
    return [f"`{model}`{variant}", *scores[0].values(), *scores[1].values(), gap]


def main(models: list[str]) -> None:
    rows = [row(model, variant) for model in models for variant in (VARIANTS if model.startswith("fast") else [""])]
    print_table(["Model", "MoNuSeg F1", "mIoU", "AJI", "PQ", "CoNSeP F1", "mIoU", "AJI", "PQ", "Two scanners"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["fast", "fast-research", "teacher", "student"])
