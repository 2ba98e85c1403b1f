"""Scores for probabilities of a positive label, with intervals and a paired test."""

from collections.abc import Sequence

import numpy as np

CLASSIFICATION_SCORES = ("auc", "accuracy", "precision", "recall", "f1")
_RESAMPLES = 2000


def patient_resamples(patients: Sequence[str]) -> np.ndarray:
    """R×N: how often each item counts in each seeded resample of whole patients."""
    names, patient = np.unique(patients, return_inverse=True)
    return np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), _RESAMPLES)[:, patient]


def weighted_scores(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each score for each row of R×N `weights`. A probability of one half or more counts as positive."""
    positive, negative, called = weights * labels, weights * ~labels, probabilities >= 0.5
    order = np.argsort(probabilities)
    below = np.pad(np.cumsum(negative[:, order], axis=1), [(0, 0), (1, 0)])
    beaten = sum(below[:, np.searchsorted(probabilities[order], probabilities, side)] for side in ("left", "right")) / 2  # type: ignore[call-overload]
    hits, alarms = positive[:, called].sum(axis=1), negative[:, called].sum(axis=1)
    positives, negatives = positive.sum(axis=1), negative.sum(axis=1)
    return {
        "auc": (positive * beaten).sum(axis=1) / (positives * negatives),
        "accuracy": (hits + negatives - alarms) / (positives + negatives),
        "precision": hits / np.maximum(hits + alarms, 1),
        "recall": hits / positives,
        "f1": 2 * hits / (hits + alarms + positives),
    }


class PatientBootstrap:
    """Resamples whole patients. Every classifier is scored on the same resamples, so their scores are paired."""

    def __init__(self, labels: Sequence[bool], patients: Sequence[str]) -> None:
        self.labels = np.array(labels, bool)
        self._patient, weights = np.unique(patients, return_inverse=True)[1], patient_resamples(patients)
        self._weights = weights[weights[:, self.labels].any(axis=1) & weights[:, ~self.labels].any(axis=1)]

    def scores(self, probabilities: np.ndarray) -> dict[str, tuple[float, ...]]:
        """Each score, and the ends of its 95% percentile interval."""
        whole = weighted_scores(self.labels, probabilities, np.ones((1, len(self.labels))))
        resampled = weighted_scores(self.labels, probabilities, self._weights)
        return {name: (float(whole[name][0]), *np.percentile(resampled[name], [2.5, 97.5]).tolist()) for name in whole}

    def p_value(self, first: np.ndarray, second: np.ndarray) -> float:
        """Two-sided, for equal AUC: a permutation test that swaps the two classifiers' ranks patient by patient."""
        from scipy.stats import rankdata  # slow to import, and `stainseg evaluate` never needs it

        swapped = (np.random.default_rng(1).random((_RESAMPLES, self._patient.max() + 1)) < 0.5)[:, self._patient]
        swapped[0] = False
        ours, theirs = rankdata(first), rankdata(second)

        def rank_sums(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return rankdata(np.where(swapped, other, one), axis=1)[:, self.labels].sum(axis=1)

        gaps = np.abs(rank_sums(ours, theirs) - rank_sums(theirs, ours))
        return float(np.mean(gaps >= gaps[0]))
