"""How much of the AUC that classifiers lose between centres each normalizer recovers.

python benchmarks/centres.py [MODELS], where MODELS is what `train mil --models` takes, such as `all`.
"""

import csv
import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
from colon_bags import CENTRES, FOLDER, bag_manifest, unlabelled
from common import print_table
from gans import SEEDS, trained

from stainseg_monai.cli import main as stainseg
from stainseg_monai.mil.models import DEFAULT_MODELS, models_named

MINUTES = 1
MODELS = models_named(sys.argv[1]) if sys.argv[1:] else list(DEFAULT_MODELS)
GANS = ("CycleGAN", "HDGAN")
# Training centre, then test centre.
STUDIES = [("polito", "tampa"), ("tampa", "polito"), ("polito", "warwick"), ("tampa", "warwick")]


def generator(name: str, seed: int, source: str, target: str) -> Path:
    """One run serves both directions."""
    first, second = sorted((source, target), key=list(CENTRES).index)
    centres = {"source": unlabelled(second), "target": unlabelled(first)}
    return trained(name, seed, FOLDER / f"{second}_{first}", minutes=MINUTES, **centres)[
        "there" if source == second else "back"
    ]


def areas(manifest: Path, home: str, away: str, seed: int, normalizers: list[object]) -> list[list[float]]:
    """The models' AUC under no normalizer and under each. A centre's classifiers are trained once a seed."""
    overlay, output = FOLDER / "mil.yaml", FOLDER / f"mil_{home}_{seed}_{'_'.join(MODELS)}"
    overlay.write_text(json.dumps({"cache_dir": str(FOLDER / "features")}))
    options = {"manifest": manifest, "output": output, "config": overlay, "train_centre": home, "test_centre": away}
    options |= {"seed": seed, "models": ",".join(MODELS), "normalizers": ",".join(map(str, ["none", *normalizers]))}
    if stainseg(["train", "mil", *(f"--{name}={value}" for name, value in options.items())]):
        raise SystemExit(1)
    with (output / "test/scores.csv").open() as file:
        return np.reshape([float(row["auc"]) for row in csv.DictReader(file)], (len(MODELS), -1)).T.tolist()


def main() -> None:
    manifest, found = bag_manifest(), []
    for home, away in STUDIES:
        for seed in SEEDS:
            normalizers = ["reinhard", "guided", *(generator(name, seed, away, home) for name in GANS)]
            found.append(areas(manifest, home, away, seed, normalizers))
    at_home = {centre: [areas(manifest, centre, centre, seed, []) for seed in SEEDS] for centre in CENTRES}
    found = [
        [*rows, *at_home[away][seed]] for rows, ((_, away), seed) in zip(found, product(STUDIES, SEEDS), strict=True)
    ]

    # By normalizer, study, seed and model.
    auc = np.moveaxis(np.reshape(found, (len(STUDIES), len(SEEDS), -1, len(MODELS))), 2, 0)
    between, rows = auc[:, :2].mean(axis=(1, 2, 3)), []
    names = ["none", "Reinhard", "guided", *GANS, "trained at the test centre"]
    for name, studies, mean in zip(names, auc.mean(axis=3), between, strict=True):
        cells = [f"{seeds.mean():.3f} ± {seeds.std(ddof=1):.3f}" for seeds in studies]
        rows.append([name, *cells[:2], f"{(mean - between[0]) / (between[-1] - between[0]):.0%}", *cells[2:]])
    ways = [f"{home.title()} → {away.title()}" for home, away in STUDIES]
    print_table(["AUC", *ways[:2], "Recovered", *ways[2:]], rows)
    by_model = zip(names[:-1], auc[:-1].mean(axis=(1, 2)).tolist(), strict=True)
    print_table(["AUC over the four studies", *MODELS], [[name, *row] for name, row in by_model])


if __name__ == "__main__":
    main()
