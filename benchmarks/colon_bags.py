"""Splits and bags made from the colon patches, whose labels are for each patch and not for slides."""

import csv
from pathlib import Path

import numpy as np
from common import DATA, WORK
from sklearn.model_selection import StratifiedGroupKFold

from stainseg_monai.io.tables import write_table

CENTRES = {"polito": "polito_crc", "tampa": "tampa_lc25000", "warwick": "warwick_glas"}
FOLDER, MPP = WORK / "colon", 1.3
BAG_SIZE, MOST_TUMOUR = 16, 2
BAGS = {"train": 400, "validation": 80, "test": 400}


def _halves(rows: list[dict], folds: int) -> tuple[list[dict], list[dict]]:
    """All but one fold, and that fold. Polito names no patients, so there each patch is a group."""
    groups = [row["path" if row["centre"] == CENTRES["polito"] else "group"] for row in rows]
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=0)
    rest, fold = next(splitter.split(rows, [row["label"] for row in rows], groups))
    return [rows[index] for index in rest], [rows[index] for index in fold]


def patches(centre: str) -> dict[str, list[dict]]:
    with (DATA / "colon/index.csv").open() as file:
        rest, test = _halves([row for row in csv.DictReader(file) if row["centre"] == CENTRES[centre]], 2)
    return dict(zip(BAGS, (*_halves(rest, 4), test), strict=True))


def unlabelled(centre: str) -> Path:
    """A manifest of the patches that may train a normalizer: all but the test ones."""
    split, path = patches(centre), FOLDER / f"{centre}.csv"
    write_table(
        path, ["image", "mpp"], [[DATA / "colon" / r["path"], MPP] for r in split["train"] + split["validation"]]
    )
    return path


def bag_manifest(wanted: str) -> Path:
    """One centre's bags. Every other bag is positive, with one or two tumour patches among its sixteen."""
    rows, random = [], np.random.default_rng(0)
    for centre in CENTRES:
        for split, pool in patches(centre).items():
            tumour, other = ([row["path"] for row in pool if row["label"] == label] for label in ("tumour", "other"))
            for number in range(BAGS[split]):
                count = number % 2 * random.integers(1, MOST_TUMOUR + 1)
                chosen = [*random.choice(tumour, count, False), *random.choice(other, BAG_SIZE - count, False)]
                rows += [[DATA / "colon" / path, number % 2, centre, f"{split}{number}", split, MPP] for path in chosen]
    path = FOLDER / f"{wanted}_bags.csv"
    write_table(path, ["image", "label", "centre", "bag", "split", "mpp"], [row for row in rows if row[2] == wanted])
    return path
