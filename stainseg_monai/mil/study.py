"""Use trained multiple-instance classifiers: on new slides, or to compare normalizers at another centre."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve

from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.manifest import is_manifest
from stainseg_monai.io.tables import as_columns, write_table
from stainseg_monai.io.templates import template
from stainseg_monai.metrics.classification import CLASSIFICATION_SCORES, PatientBootstrap
from stainseg_monai.mil.bags import Bag, CentreSplit, read_bags
from stainseg_monai.mil.features import BagFeatures, NormalizedFeatures
from stainseg_monai.mil.trainer import bag_logits
from stainseg_monai.networks.loading import load_network
from stainseg_monai.networks.mil import MIL_MODELS


def list_bags(path: str | Path) -> list[Bag]:
    """A manifest's bags, or one for each image."""
    if is_manifest(Path(path)):
        return read_bags(Path(path))
    return [Bag(entry.image.name, (entry,)) for entry in list_images(path)]


def _probabilities(bundle: Bundle, bags: Sequence[Bag], features: NormalizedFeatures) -> np.ndarray:
    return bag_logits(load_network(bundle), [features(bag) for bag in bags]).double().sigmoid().numpy()  # type: ignore[arg-type]


class BagPredictions:
    """Writes each model's probability of the positive label to `predictions.csv`."""

    def __init__(
        self, bundle: Bundle, bags: Sequence[Bag], features: NormalizedFeatures, output_dir: str | Path
    ) -> None:
        self._bundle, self._bags, self._features, self._output_dir = bundle, bags, features, Path(output_dir)

    def run(self) -> None:
        if not self._bags:
            raise StainsegError("no input given; set dataset_dir to a slide, a folder or a manifest")
        rows = zip(self._bags, _probabilities(self._bundle, self._bags, self._features).tolist(), strict=True)
        write_table(self._output_dir / "predictions.csv", ["bag", *MIL_MODELS], [[bag.name, *row] for bag, row in rows])


class CentreStudy:
    """Tests the bundle in `output_dir` under each normalizer, and under none, which the others are compared with."""

    def __init__(
        self, bags: CentreSplit, features: BagFeatures, normalizers: str | Iterable[str], output_dir: str | Path
    ) -> None:
        given = normalizers.split(",") if isinstance(normalizers, str) else normalizers
        names = dict.fromkeys(["none", *filter(None, (str(name).strip() for name in given))])
        self._bags, self._root = bags, Path(output_dir)
        self._features = {name: features.under(name) for name in names}

    def run(self) -> str:
        """Write the files of `test/`, and return the table of scores."""
        test, bundle, folder = self._bags.test, Bundle(self._root), self._root / "test"
        found = {name: _probabilities(bundle, test, features) for name, features in self._features.items()}
        bootstrap = PatientBootstrap([self._bags.is_positive(bag) for bag in test], [bag.patient for bag in test])
        rows, shown = [], []
        curves: dict[str, dict[str, list]] = {model: {} for model in MIL_MODELS}
        for column, model in enumerate(MIL_MODELS):
            for name, probabilities in found.items():
                scores = bootstrap.scores(probabilities[:, column]).values()
                p = "" if name == "none" else bootstrap.p_value(probabilities[:, column], found["none"][:, column])
                rows.append([model, name, *(value for score in scores for value in score), p])
                shown.append([model, name, *("{:.3f} ({:.2f}–{:.2f})".format(*score) for score in scores), p])
                curves[model][name] = np.transpose(roc_curve(bootstrap.labels, probabilities[:, column])[:2]).tolist()

        bounded = [name + end for name in CLASSIFICATION_SCORES for end in ("", "_low", "_high")]
        write_table(folder / "scores.csv", ["model", "normalizer", *bounded, "p_auc"], rows)
        write_table(
            folder / "predictions.csv",
            ["bag", "label", "normalizer", *MIL_MODELS],
            [[bag.name, bag.label, name, *found[name][row].tolist()] for name in found for row, bag in enumerate(test)],
        )
        write_table(
            folder / "roc.csv",
            ["model", "normalizer", "false_positive_rate", "true_positive_rate"],
            [[model, name, *point] for model in curves for name, points in curves[model].items() for point in points],
        )
        chart = template("mil/roc.svg.j2")
        write_bytes(folder / "roc.svg", chart.render(curves=curves, names=list(found)).encode(errors="replace"))
        return as_columns(["model", "normalizer", *CLASSIFICATION_SCORES, "p"], shown)
