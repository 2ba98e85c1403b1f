"""Score models' outlines and types, and count nuclei on two scanners: python benchmarks/accuracy.py SPLIT [MODEL...]

A model's name may end in `:f32` or `:high`, for that precision or quality.
"""

import sys

from common import DATA, print_table

from stainseg_monai import Analyzer
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.workflows.evaluation import score_model

VARIANTS = {"f32": {"precision": "f32"}, "high": {"quality": "high"}}
SETS = {
    "MoNuSeg": ("nuclei/monuseg", None),
    "CoNSeP": ("nuclei/consep", "1=other,2=immune,3=epithelial,4=stromal"),
    "BRCA-M2C": ("types/brca_m2c", "1=immune,2=epithelial,3=stromal"),
}


def analyzer_for(name: str) -> Analyzer:
    model, _, variant = name.partition(":")
    return Analyzer(model, "none", **VARIANTS.get(variant, {}))


def scanner_counts(analyzer: Analyzer, split: str) -> list[object]:
    counts = [
        sum(analyzer(read_image(file), 0.25).count for file in (DATA / "stain/mitos" / split / scanner).iterdir())
        for scanner in ("aperio", "hamamatsu")
    ]
    return [*counts, f"{2 * abs(counts[0] - counts[1]) / sum(counts):.1%}"]


def main(split: str, models: list[str]) -> None:
    tune_process()
    analyzers = {name: analyzer_for(name) for name in models}
    for title, (path, classes) in SETS.items():
        scores = {
            name: score_model(one, DATA / path, split, classes=classes).overall for name, one in analyzers.items()
        }
        columns = list(dict.fromkeys(column for row in scores.values() for column in row))
        print_table([title, *columns], [[name, *(row.get(key, "") for key in columns)] for name, row in scores.items()])
    rows = [[name, *scanner_counts(analyzer, split)] for name, analyzer in analyzers.items()]
    print_table(["Two scanners", "Aperio", "Hamamatsu", "Apart"], rows)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or ["fast", "fast-lean", "fast-research", "teacher", "student"])
