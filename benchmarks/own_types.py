"""How well does `stainseg train types` learn a set's classes from a few clicks? python benchmarks/own_types.py

Only training splits are used. The clicks are drawn from up to eight patients or images, and all classed nuclei of up
to twelve others score the result. The clicks are the sets' own labels, thinned at random.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
from common import DATA, WORK, print_table

from stainseg_monai import Analyzer
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.tables import write_table
from stainseg_monai.training.data.classes import classed_nuclei
from stainseg_monai.training.data.fields import Field, load_fields
from stainseg_monai.training.data.splits import LabelledFields, in_fixed_order
from stainseg_monai.workflows.own_types.learning import clicked_fields, learn_types

SETS = {
    "types/brca_m2c": "1=lymphocyte,2=tumour,3=stromal",
    "nuclei/consep": "1=,2=inflammatory,3=epithelial,4=spindle",
    "types/crchisto": "1=epithelial,2=inflammatory,3=fibroblast,4=other",
    "types/monusac": "1=epithelial,2=lymphocyte,3=macrophage,4=neutrophil",
}
CLICKS, CLICKED_FIELDS, SCORED_FIELDS = 36, 8, 12


def halves(name: str) -> tuple[list[Field], list[Field]]:
    """Loaded fields to click in, and fields of other patients to score on."""
    fields = LabelledFields(DATA / name, None, classes=SETS[name]).train
    patients = in_fixed_order({field["patient"] for field in fields})
    clicked = set(patients[: min(CLICKED_FIELDS, len(patients) // 2)])
    sides = ([field for field in fields if (field["patient"] in clicked) == side] for side in (True, False))
    to_click, to_score = sides
    return list(load_fields(to_click)), list(load_fields(to_score[:: max(1, len(to_score) // SCORED_FIELDS)]))


def write_clicks(fields: list[Field], folder: Path, seed: int) -> None:
    marks = [
        (number, x, y, name)
        for number, field in enumerate(fields)
        for (x, y), name in zip(field["nuclei_labels"].centres, field["nuclei_labels"].classes, strict=True)
        if name
    ]
    marks = [marks[index] for index in np.random.default_rng(seed).permutation(len(marks))]
    chosen = [mark for name in {mark[3] for mark in marks} for mark in [m for m in marks if m[3] == name][:CLICKS]]
    rows = []
    for number in sorted({mark[0] for mark in chosen}):
        write_table(folder / f"{number}.csv", ["x", "y", "class"], [mark[1:] for mark in chosen if mark[0] == number])
        source = fields[number]["source"]
        rows.append([source.image, f"{number}.csv", source.patient, source.mpp])
    write_table(folder / "index.csv", ["image", "points", "patient", "mpp"], rows)


def shares_right(model: Path, fields: list[Field]) -> tuple[float, float]:
    """Of the classed nuclei that the model finds: the share typed right, and its mean over the classes."""
    analyzer, types, pairs = Analyzer(model, "none"), Bundle(model).spec.types, []
    for field in fields:
        result = analyzer(field["image"], field["pixel_size"].mean)
        nucleus, wanted = classed_nuclei(field, result.labels, types)
        given = np.array([types.index(name) for name in result.table["type"]], int)
        pairs.append([given[nucleus[nucleus >= 0]], wanted[nucleus >= 0]])
    given, wanted = np.concatenate(pairs, axis=1)
    return np.mean(given == wanted), np.mean([np.mean(given[wanted == index] == index) for index in set(wanted)])


def main(seeds: int) -> None:
    rows = []
    for name in SETS:
        (to_click, to_score), runs = halves(name), []
        for seed in range(seeds):
            folder = WORK / "own_types" / f"{Path(name).name}_{seed}"
            shutil.rmtree(folder, ignore_errors=True)
            write_clicks(to_click, folder / "clicks", seed)
            started = time.process_time()
            _, verdict = learn_types(clicked_fields(folder / "clicks"), Bundle.shipped("fast"), folder / "model", "cpu")
            seconds = time.process_time() - started
            print(name, verdict, file=sys.stderr)
            runs.append([*shares_right(folder / "model", to_score), seconds])
        classes = len(Bundle(folder / "model").spec.types)
        rows.append([Path(name).name, classes, *np.mean(runs, axis=0).tolist()])
    print_table([f"{CLICKS} clicks a class", "Classes", "Typed right", "Mean over classes", "CPU seconds"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
