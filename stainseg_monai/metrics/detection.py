"""Scores for finding nuclei and for typing them, as HoVer-Net defines them (Graham et al. 2019)."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

MATCH_RADIUS_UM = 3  # HoVer-Net's 12 pixels at 40×
_MAX_DISTANCES = 50_000_000

Confusion = Counter[tuple[str | None, str | None]]
"""Counts of nuclei by (true class, predicted type). None stands for no partner, and "" for one without a class."""


def match_centres(true: np.ndarray, predicted: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Pair N×2 and M×2 centres at the least total distance, then drop the pairs further apart than `radius`.

    Where N×M distances are too many to hold, each cluster of centres within `radius` of each other is paired apart.

    Returns:
        The indices of the pairs in `true`, and in `predicted`.
    """
    clusters = [(np.arange(len(true)), np.arange(len(predicted)))]
    if len(true) * len(predicted) > _MAX_DISTANCES:
        clusters = _clusters(true, predicted, radius)
    pairs = [np.zeros((2, 0), np.intp)]
    for ours, theirs in clusters:
        distances = cdist(true[ours], predicted[theirs])
        rows, columns = linear_sum_assignment(distances)
        pairs.append(np.stack([ours[rows], theirs[columns]])[:, distances[rows, columns] <= radius])
    first, second = np.concatenate(pairs, axis=1)
    return first, second


def _clusters(true: np.ndarray, predicted: np.ndarray, radius: float) -> list[tuple[np.ndarray, np.ndarray]]:
    near = KDTree(true).sparse_distance_matrix(KDTree(predicted), radius, output_type="ndarray")
    count = len(true) + len(predicted)
    links = sparse.coo_array((np.ones(len(near), bool), (near["i"], near["j"] + len(true))), shape=(count, count))
    cluster = sparse.csgraph.connected_components(links, directed=False)[1]
    members = np.split(np.argsort(cluster), np.cumsum(np.bincount(cluster))[:-1])
    return [(each[each < len(true)], each[each >= len(true)] - len(true)) for each in members if len(each) > 1]


def confusion_of(true: np.ndarray, predicted: np.ndarray, pairs: tuple[np.ndarray, np.ndarray]) -> Confusion:
    """From the class of each true nucleus, the type of each predicted one, and the indices that pair them."""
    confusion: Confusion = Counter(zip(true[pairs[0]].tolist(), predicted[pairs[1]].tolist(), strict=True))
    confusion.update((name, None) for name in np.delete(true, pairs[0]).tolist())
    confusion.update((None, name) for name in np.delete(predicted, pairs[1]).tolist())
    return confusion


def pooled(confusions: Iterable[Confusion]) -> Confusion:
    total: Confusion = Counter()
    for confusion in confusions:
        total.update(confusion)
    return total


def _share(part: float, whole: float) -> float:
    return part / whole if whole else float("nan")


def detection_scores(confusion: Confusion) -> dict[str, float]:
    """`count_bias` is the predicted count over the true one, less 1. A score with nothing to count is NaN."""
    true = sum(count for (name, _), count in confusion.items() if name is not None)
    found = sum(count for (_, name), count in confusion.items() if name is not None)
    matched = true + found - confusion.total()
    return {
        "nuclei": true,
        "found": found,
        "count_bias": _share(found - true, true),
        "precision": _share(matched, found),
        "recall": _share(matched, true),
        "detection_f1": _share(2 * matched, true + found),
    }


def type_accuracies(confusion: Confusion, types: Sequence[str]) -> dict[str, float]:
    """The share of matched nuclei that are typed right, among those whose true class is one of `types`."""
    matched = {name: sum(n for (true, found), n in confusion.items() if true == name and found) for name in types}
    return {
        "type_accuracy": _share(sum(confusion[name, name] for name in types), sum(matched.values())),
        **{f"accuracy_{name}": _share(confusion[name, name], matched[name]) for name in types},
    }


def type_f1_scores(confusion: Confusion, types: Sequence[str]) -> dict[str, float]:
    """2 right / (2 right + 2 mistyped either way + missed + spurious), for each type.

    A matched nucleus without a true class counts for nothing.
    """
    scores = {}
    for name in types:
        right, unmatched = confusion[name, name], confusion[name, None] + confusion[None, name]
        mistyped = sum(count for pair, count in confusion.items() if all(pair) and pair.count(name) == 1)
        scores[f"f1_{name}"] = _share(2 * right, 2 * right + 2 * mistyped + unmatched)
    return scores
