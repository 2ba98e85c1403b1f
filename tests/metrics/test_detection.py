from collections import Counter

import numpy as np
import pytest
import torch
from monai.engines import SupervisedEvaluator
from monai.handlers import from_engine

from stainseg_monai import StainsegError, metrics
from stainseg_monai.metrics import detection
from stainseg_monai.metrics.segmentation import segmentation_scores

CONFUSION = Counter(
    {
        **{("a", "a"): 10, ("a", "b"): 2, ("a", None): 3, (None, "a"): 4},
        **{("b", "b"): 5, ("b", "a"): 1, ("other", "a"): 2, ("", "a"): 7},
    }
)


def test_detection_and_type_scores_match_a_worked_case():
    expected = {"nuclei": 30, "found": 31, "count_bias": 1 / 30, "precision": 27 / 31, "recall": 27 / 30}
    assert detection.detection_scores(CONFUSION) == pytest.approx({**expected, "detection_f1": 54 / 61})
    assert detection.type_accuracies(CONFUSION, "ab") == pytest.approx(
        {"type_accuracy": 15 / 18, "accuracy_a": 10 / 12, "accuracy_b": 5 / 6}
    )
    assert detection.type_f1_scores(CONFUSION, "ab") == pytest.approx(
        {"f1_a": 20 / (20 + 2 * (2 + 1 + 2) + 3 + 4), "f1_b": 10 / (10 + 2 * (2 + 1))}
    )


def test_centres_pair_at_the_least_total_distance_and_within_the_radius():
    true, found = np.array([[0, 0], [10, 0], [100, 0]]), np.array([[19, 0], [9, 0], [113, 0]])
    assert np.transpose(detection.match_centres(true, found, 12)).tolist() == [[0, 1], [1, 0]]
    assert not len(detection.match_centres(true, found[:0], 12)[0])


def test_a_large_field_is_paired_cluster_by_cluster(monkeypatch):
    true = np.mgrid[:300:15, :300:15].reshape(2, -1).T
    found = true[::-1] + np.random.default_rng(0).uniform(-4, 4, true.shape)
    monkeypatch.setattr(detection, "_MAX_DISTANCES", 100)
    first, second = detection.match_centres(true, found, 12)
    assert sorted(first) == list(range(400))
    assert (first + second == 399).all()


def test_a_spurious_nucleus_counts_unless_it_touches_unannotated_pixels():
    truth = np.array([[1, 1, 0, 0, 0, 0, -1]])
    assert segmentation_scores(np.array([[1, 1, 0, 0, 2, 2, 0]]), truth)["aji"] == 1
    assert segmentation_scores(np.array([[1, 1, 0, 2, 2, 0, 0]]), truth)["aji"] == 0.5


PREDICTED = torch.tensor([[1, 1, 1, 2], [0, 0, 0, 0]]).reshape(2, 1, 1, 4).float()
TRUE = torch.tensor([[1, 1, 1, 1], [0, 0, 0, 0]]).reshape(2, 1, 1, 4)


def test_monai_metrics_take_batches_and_lists():
    metric = metrics.AggregatedJaccardMetric()
    assert metric(PREDICTED, TRUE).flatten().tolist() == pytest.approx([0.6, 1])
    metric(list(PREDICTED[:1]), list(TRUE[:1]))
    assert metric.aggregate().item() == pytest.approx(2.2 / 3)
    with pytest.raises(StainsegError, match="decode"):
        metric(PREDICTED / 3, TRUE)
    with pytest.raises(StainsegError, match="B×1×H×W"):
        metric(PREDICTED[:, 0], TRUE[:, 0])


def test_the_handlers_score_a_monai_evaluator():
    outputs = from_engine(["pred", "label"])
    evaluator = SupervisedEvaluator(
        torch.device("cpu"),
        [{"image": PREDICTED, "label": TRUE}],
        torch.nn.Identity(),
        key_val_metric={"aji": metrics.AggregatedJaccard(output_transform=outputs)},
        additional_metrics={"pq": metrics.PanopticQuality(output_transform=outputs)},
    )
    evaluator.run()
    assert evaluator.state.metrics == pytest.approx({"aji": 0.8, "pq": 0.75})
