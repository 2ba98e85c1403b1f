"""How much of the AUC that classifiers lose between the colon centres each normalizer recovers.

python benchmarks/centres.py [MODELS] [SEEDS] [CENTRES]

MODELS is what `train mil --models` takes, such as `all`. Each GAN is trained once, and so are the models that tune
their extractor; the others are trained with SEEDS seeds. CENTRES is by default `polito,tampa`; add `warwick` for all.
"""

import sys
from collections import defaultdict
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
from colon_bags import CENTRES, FOLDER, bag_manifest, unlabelled
from common import print_table
from gans import trained
from sklearn.metrics import roc_auc_score

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.mil import BagFeatures, CentreSplit
from stainseg_monai.mil.models import DEFAULT_MODELS, MIL_MODELS, models_named
from stainseg_monai.mil.study import bag_probabilities
from stainseg_monai.training.launch import training_config

GAN_STEPS, TUNING = 300, {"tuning_steps": 8, "tuning_rounds": 2}
METHODS, GANS, AT_HOME = ("none", "reinhard", "guided"), ("CycleGAN", "HDGAN"), "trained at the test centre"


@cache
def bags_of(centre: str) -> CentreSplit:
    return CentreSplit(bag_manifest(centre))


def generator(name: str, source: str, target: str) -> Path:
    """One run serves both directions."""
    first, second = sorted((source, target), key=list(CENTRES).index)
    centres = {"source_dir": unlabelled(second), "target_dir": unlabelled(first)}
    both = trained(name, GAN_STEPS, 0, FOLDER / f"{second}_{first}", **centres)
    return both["there" if source == second else "back"]


def classifiers(centre: str, models: list[str], seed: int) -> tuple[Bundle, BagFeatures]:
    """As `train mil` trains them. All runs share one cache of features."""
    output = FOLDER / f"mil_{centre}_{seed}_{'_'.join(models)}"
    settings = {"architecture": {"name": "MilModels", "models": models}, "seed": seed, **TUNING}
    config = training_config(
        "slide_mil", bags=bags_of(centre), output_dir=output, cache_dir=FOLDER / "features", **settings
    )
    config.get_parsed_content("run::1")  # sets the seed
    config.get_parsed_content("train::trainer").run()
    return Bundle(output), config.get_parsed_content("features")


def areas(bundle: Bundle, features: BagFeatures, centre: str, normalizer: str | Path) -> dict[str, float]:
    """Each model's AUC on a centre's test bags."""
    bags = bags_of(centre)
    labels = list(map(bags.is_positive, bags.test))
    columns = bag_probabilities(bundle, bags.test, features.under(normalizer)).T
    return {model: roc_auc_score(labels, column) for model, column in zip(bundle.channels, columns, strict=True)}


def main(named: str = ",".join(DEFAULT_MODELS), seeds: str = "3", listed: str = "polito,tampa") -> None:
    models, centres, names = models_named(named), listed.split(","), [*METHODS, *GANS, AT_HOME]
    untuned = [model for model in models if MIL_MODELS[model].extractor == "imagenet"]
    studies = list(permutations(centres, 2))
    found: dict[tuple, list[float]] = defaultdict(list)  # each seed's AUC, by row, study and model
    for centre in centres:
        for seed in range(int(seeds) if untuned else 1):
            run = classifiers(centre, untuned if seed else models, seed)
            for home, away in studies:
                rows: dict[str, str | Path] = {AT_HOME: "none"} if away == centre else {}
                if home == centre:
                    rows = {name: generator(name, away, home) if name in GANS else name for name in names[:-1]}
                for name, normalizer in rows.items():
                    for model, area in areas(*run, away, normalizer).items():
                        found[name, (home, away), model].append(area)

    def mean(name: str, some_studies: list, some_models: list[str]) -> float:
        return float(np.mean([np.mean(found[name, study, model]) for study in some_studies for model in some_models]))

    def recovered(name: str, some_models: list[str]) -> str:
        area, worst, best = (mean(row, studies, some_models) for row in (name, "none", AT_HOME))
        return f"{area:.3f} ({(area - worst) / (best - worst):.0%})"

    def over_seeds(name: str, study: tuple[str, str]) -> str:
        means = np.mean([found[name, study, model] for model in untuned], axis=0)
        return f"{means.mean():.3f}" + (f" ± {means.std(ddof=1):.3f}" if len(means) > 1 else "")

    if untuned:
        ways = [f"{home.title()} → {away.title()}" for home, away in studies]
        table = [[name, *(over_seeds(name, study) for study in studies), recovered(name, untuned)] for name in names]
        print_table([f"AUC of {', '.join(untuned)}", *ways, "Mean (recovered)"], table)
    table = [[model, *(recovered(name, [model]) for name in names)] for model in models]
    print_table(["AUC (recovered)", *names], [*table, ["Mean", *(recovered(name, models) for name in names)]])


if __name__ == "__main__":
    main(*sys.argv[1:])
