"""How much of the AUC that classifiers lose between centres each normalizer recovers: python benchmarks/centres.py"""

import csv
from pathlib import Path

import numpy as np
import yaml
from colon_bags import CENTRES, FOLDER, bag_manifest, unlabelled
from common import print_table, stainseg
from gans import SEEDS, trained

MINUTES = 1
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


def areas(manifest: Path, home: str, away: str, normalizers: list[object]) -> dict[str, list[float]]:
    """For each normalizer, the four models' AUC. A centre's classifiers are trained once."""
    overlay, output = FOLDER / "mil.yaml", FOLDER / f"mil_{home}"
    overlay.write_text(yaml.safe_dump({"cache_dir": str(FOLDER / "features")}))
    centres = {"train_centre": home, "test_centre": away, "normalizers": ",".join(map(str, normalizers))}
    stainseg("train", "mil", manifest=manifest, output=output, config=overlay, **centres)
    found: dict[str, list[float]] = {}
    with (output / "test/scores.csv").open() as file:
        for row in csv.DictReader(file):
            found.setdefault(row["normalizer"], []).append(float(row["auc"]))
    return found


def main() -> None:
    manifest = bag_manifest()
    runs = {
        study: {name: [generator(name, seed, *study[::-1]) for seed in SEEDS] for name in GANS} for study in STUDIES
    }
    at_home = {centre: np.mean(areas(manifest, centre, centre, ["none"])["none"]) for centre in CENTRES}
    table, by_model = {"trained at the test centre": [[at_home[away]] for _, away in STUDIES]}, {}
    for study, generators in runs.items():
        normalizers = {"none": ["none"], "Reinhard": ["reinhard"], **generators}
        found = areas(manifest, *study, [run for seeds in normalizers.values() for run in seeds])
        for name, seeds in normalizers.items():
            table.setdefault(name, []).append([np.mean(found[str(run)]) for run in seeds])
            by_model.setdefault(name, []).extend(found[str(run)] for run in seeds)

    best, direct = (np.array(table[name])[:, 0] for name in ("trained at the test centre", "none"))
    rows = []
    for name, studies in table.items():
        cells = [f"{np.mean(s):.3f}" + (f" ± {np.std(s, ddof=1):.3f}" if s[1:] else "") for s in studies]
        gains = np.mean(studies, axis=1) - direct
        rows.append([name, *cells, *(f"{gains[s].sum() / (best - direct)[s].sum():.0%}" for s in (slice(2), slice(4)))])
    names = [f"{home.title()} → {away.title()}" for home, away in STUDIES]
    print_table(["AUC", *names, "Recovered: Polito ↔ Tampa", "All four"], rows)
    models = ["MI-Net", "MIL-RNN", "Att-MIL", "CLAM"]
    print_table(["AUC over all four", *models], [[name, *np.mean(v, axis=0).tolist()] for name, v in by_model.items()])


if __name__ == "__main__":
    main()
