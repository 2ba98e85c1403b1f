"""Scores for one predicted instance map against the true one."""

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError

SEGMENTATION_SCORES = ("f1", "miou", "aji", "pq")


def _ratio(numerator: float, denominator: float) -> float:
    """With nothing to find and nothing found, the prediction is perfect."""
    return float(numerator / denominator) if denominator else 1.0


def _instances(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's instance, renumbered from 0 with -1 for background, and each instance's area."""
    index, on_instances = np.full(ids.shape, -1), ids > 0
    values = ids[on_instances]
    if values.dtype.kind in "iu" and values.max(initial=0) <= ids.size:  # counting is far quicker than sorting
        counts = np.bincount(values.astype(np.intp))
        index[on_instances], areas = (np.cumsum(counts > 0) - 1)[values], counts[counts > 0]
    else:
        _, index[on_instances], areas = np.unique(values, return_inverse=True, return_counts=True)
    return index, areas


def without_unjudged(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The prediction, less its nuclei that touch unannotated pixels and lie mostly on no true nucleus.

    A nucleus on the border of an ignored area may have been left unoutlined, so finding it is no error.
    """
    if truth.min(initial=0) >= 0:
        return prediction
    index, areas = _instances(prediction)
    near_unannotated = cv2.dilate(np.atleast_2d(truth < 0).astype(np.uint8), np.ones((3, 3))).reshape(truth.shape) > 0
    touching, on_nuclei, annotated = (
        np.bincount(index[pixels & (index >= 0)], minlength=len(areas))
        for pixels in (near_unannotated, truth > 0, truth >= 0)
    )
    return np.where(np.append((touching > 0) & (2 * on_nuclei <= annotated), True)[index], 0, prediction)


def segmentation_scores(prediction: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Pixel F1 (Dice), mean IoU of nuclei and background, aggregated Jaccard index, and panoptic quality.

    The values of the ids do not matter. Pixels that are negative in `truth` are left out, as are unmatched predicted
    nuclei that touch them.
    """
    if prediction.shape != truth.shape:
        raise StainsegError(f"the prediction has shape {prediction.shape} but the truth has {truth.shape}")
    annotated, prediction = truth >= 0, without_unjudged(prediction, truth)
    on_nuclei = np.flatnonzero(annotated & ((prediction > 0) | (truth > 0)))
    predicted, predicted_areas = _instances(prediction.take(on_nuclei))
    true, true_areas = _instances(truth.take(on_nuclei))

    both = (predicted >= 0) & (true >= 0)
    shared, total = both.sum(), predicted_areas.sum() + true_areas.sum()
    nuclei_iou = _ratio(shared, total - shared)
    pixels = np.count_nonzero(annotated)
    background_iou = _ratio(pixels - (total - shared), pixels - shared)

    pairs, overlap = np.unique(true[both] * len(predicted_areas) + predicted[both], return_counts=True)
    pair_true, pair_predicted = np.divmod(pairs, max(len(predicted_areas), 1))
    union = true_areas[pair_true] + predicted_areas[pair_predicted] - overlap
    iou = overlap / union

    # Each true nucleus takes its best overlap; equal IoUs go by overlap, so that the ids do not decide.
    by_iou = np.lexsort((-overlap, -iou, pair_true))
    best = by_iou[np.unique(pair_true[by_iou], return_index=True)[1]]
    unmatched = np.delete(true_areas, pair_true[best]).sum() + np.delete(predicted_areas, pair_predicted[best]).sum()
    return {
        "f1": _ratio(2 * shared, total),
        "miou": (nuclei_iou + background_iou) / 2,
        "aji": _ratio(overlap[best].sum(), union[best].sum() + unmatched),
        "pq": _ratio(2 * iou[iou > 0.5].sum(), len(true_areas) + len(predicted_areas)),
    }
