"""Use trained multiple-instance classifiers: on new slides, or to compare normalizers at another centre."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard, opens_with
from stainseg_monai.io.sources import files_of
from stainseg_monai.io.tables import as_columns, table_bytes
from stainseg_monai.io.templates import template
from stainseg_monai.metrics.classification import CLASSIFICATION_SCORES, PatientBootstrap
from stainseg_monai.mil.bags import Bag, CentreSplit
from stainseg_monai.mil.features import BagFeatures, NormalizedFeatures
from stainseg_monai.mil.models import build_classifiers
from stainseg_monai.mil.trainer import bag_logits
from stainseg_monai.networks.loading import load_weights
from stainseg_monai.training.run_folder import RunFolder


def bag_probabilities(bundle: Bundle, bags: Sequence[Bag], features: NormalizedFeatures) -> np.ndarray:
    """A row for each bag, and a column for each of the bundle's models."""
    network = load_weights(build_classifiers(bundle.architecture), bundle)
    return bag_logits(network, features.of_bags(bags)).double().sigmoid().numpy()


class BagPredictions:
    """Writes each model's probability of the positive label to `predictions.csv`.

    Args:
        bundle: the trained classifiers.
        bags: the slides or bags to classify.
        features: gives a bag's features, under the chosen normalizer.
        output_dir: the folder for the table.
    """

    def __init__(
        self, bundle: Bundle, bags: Sequence[Bag], features: NormalizedFeatures, output_dir: str | Path
    ) -> None:
        self._bundle, self._bags, self._features, self._output_dir = bundle, bags, features, Path(output_dir)

    def run(self) -> None:
        if not self._bags:
            raise StainsegError("no input given; set dataset_dir to a slide, a folder or a manifest")
        inputs = files_of(part for bag in self._bags for part in bag.parts)
        guard, table = Guard(inputs, opens_with(b"bag,MI-Net,")), self._output_dir / "predictions.csv"
        guard.check(table)
        rows = zip(self._bags, bag_probabilities(self._bundle, self._bags, self._features).tolist(), strict=True)
        guard.write(table, table_bytes(["bag", *self._bundle.channels], [[bag.name, *row] for bag, row in rows]))


class CentreStudy:
    """Tests a run's bundle under each normalizer, and under none, which the others are compared with.

    Args:
        bags: gives the test bags.
        features: computes their features.
        normalizers: any that `stainseg run` takes, as a list or with commas between. The tables call a file or
            folder by its name, without its path.
        folder: the run's folder; the results go to its `test/`.
    """

    def __init__(
        self, bags: CentreSplit, features: BagFeatures, normalizers: str | Iterable[str], folder: RunFolder
    ) -> None:
        given = normalizers.split(",") if isinstance(normalizers, str) else normalizers
        self._bags, self._root, self._guard = bags, folder.path, folder.guard
        self._features: dict[str, NormalizedFeatures] = {}
        for normalizer in dict.fromkeys(["none", *filter(None, (str(name).strip() for name in given))]):
            name = Path(normalizer).name
            unique = f"{name} ({len(self._features)})" if name in self._features else name
            self._features[unique] = features.under(normalizer)

    def run(self) -> str:
        """Write the files of `test/`, and return the table of scores."""
        test, bundle, folder = self._bags.test, Bundle(self._root), self._root / "test"
        found = {name: bag_probabilities(bundle, test, features) for name, features in self._features.items()}
        bootstrap = PatientBootstrap([self._bags.is_positive(bag) for bag in test], [bag.patient for bag in test])
        rows, shown = [], []
        curves: dict[str, dict[str, list]] = {model: {} for model in bundle.channels}
        for column, model in enumerate(bundle.channels):
            for name, probabilities in found.items():
                scores = bootstrap.scores(probabilities[:, column]).values()
                p = "" if name == "none" else bootstrap.p_value(probabilities[:, column], found["none"][:, column])
                rows.append([model, name, *(value for score in scores for value in score), p])
                shown.append([model, name, *("{:.3f} ({:.2f}–{:.2f})".format(*score) for score in scores), p])
                curves[model][name] = np.transpose(roc_curve(bootstrap.labels, probabilities[:, column])[:2]).tolist()

        bounded = [name + end for name in CLASSIFICATION_SCORES for end in ("", "_low", "_high")]
        predicted = [
            [bag.name, bag.label, name, *found[name][row].tolist()] for name in found for row, bag in enumerate(test)
        ]
        points = [[model, name, *point] for model in curves for name, curve in curves[model].items() for point in curve]
        files = {
            "scores.csv": table_bytes(["model", "normalizer", *bounded, "p_auc"], rows),
            "predictions.csv": table_bytes(["bag", "label", "normalizer", *bundle.channels], predicted),
            "roc.csv": table_bytes(["model", "normalizer", "false_positive_rate", "true_positive_rate"], points),
            "roc.svg": template("mil/roc.svg.j2").render(curves=curves, names=list(found)).encode(errors="replace"),
        }
        self._guard.check(*(folder / name for name in files))
        for name, content in files.items():
            self._guard.write(folder / name, content)
        return as_columns(["model", "normalizer", *CLASSIFICATION_SCORES, "p"], shown)
