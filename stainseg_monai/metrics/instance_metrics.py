"""AJI and PQ as MONAI metrics and as ignite handlers."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from monai.handlers import IgniteMetricHandler
from monai.metrics import CumulativeIterationMetric
from monai.metrics.utils import do_metric_reduction
from monai.utils import MetricReduction

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.metrics.segmentation import segmentation_scores


class _InstanceMetric(CumulativeIterationMetric):
    score: ClassVar[str]

    def __init__(self, reduction: MetricReduction | str = MetricReduction.MEAN, get_not_nans: bool = False) -> None:
        super().__init__()
        self.reduction, self.get_not_nans = reduction, get_not_nans

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **_: Any) -> torch.Tensor:
        if y is None or y_pred.shape != y.shape or y_pred.ndim != 4 or y_pred.shape[1] != 1:
            shapes = f"{tuple(y_pred.shape)} and {None if y is None else tuple(y.shape)}"
            raise StainsegError(f"y_pred and y must both be B×1×H×W instance ids, not {shapes}")
        if y_pred.is_floating_point() and (y_pred != y_pred.round()).any():
            raise StainsegError("y_pred holds fractions; decode the network's output to instance ids first")
        predictions, truths = (ids[:, 0].long().cpu().numpy() for ids in (y_pred, y))
        scores = [[segmentation_scores(*pair)[self.score]] for pair in zip(predictions, truths, strict=True)]
        return torch.tensor(scores, device=y_pred.device)

    def aggregate(self, reduction: MetricReduction | str | None = None) -> Any:
        """Reduce the scores of all images since the last `reset`."""
        reduced, not_nans = do_metric_reduction(self.get_buffer(), reduction or self.reduction)
        return (reduced, not_nans) if self.get_not_nans else reduced


class AggregatedJaccardMetric(_InstanceMetric):
    """The aggregated Jaccard index (Kumar et al. 2017) of each image, as a B×1 tensor.

    `y_pred` and `y` are B×1×H×W instance ids, or lists of 1×H×W, with 0 for background. The values of the ids do not
    matter, negative pixels of `y` are unannotated, and an image with no nuclei on either side scores 1.

    Args:
        reduction: how `aggregate` reduces the images' scores, as in MONAI's own metrics.
        get_not_nans: whether `aggregate` also returns the number of scores.
    """

    score = "aji"


class PanopticQualityMetric(_InstanceMetric):
    """The panoptic quality (Kirillov et al. 2019) of each image, with a match at an IoU over 0.5, as a B×1 tensor.

    Unlike MONAI's metric of this name, it needs no classes. Its inputs are those of `AggregatedJaccardMetric`.

    Args:
        reduction: how `aggregate` reduces the images' scores, as in MONAI's own metrics.
        get_not_nans: whether `aggregate` also returns the number of scores.
    """

    score = "pq"


class _InstanceHandler(IgniteMetricHandler):
    metric: ClassVar[type[_InstanceMetric]]

    def __init__(
        self,
        reduction: MetricReduction | str = MetricReduction.MEAN,
        output_transform: Callable = lambda output: output,
        save_details: bool = True,
    ) -> None:
        super().__init__(self.metric(reduction), output_transform=output_transform, save_details=save_details)


class AggregatedJaccard(_InstanceHandler):
    """Computes `AggregatedJaccardMetric` over an engine's epoch, for example as an evaluator's `key_val_metric`.

    Args:
        reduction: how the images' scores are reduced.
        output_transform: takes `(y_pred, y)` from the engine's output, as `from_engine(["pred", "label"])` does.
        save_details: whether each image's score is kept in `engine.state.metric_details`.
    """

    metric = AggregatedJaccardMetric


class PanopticQuality(_InstanceHandler):
    """Computes `PanopticQualityMetric` over an engine's epoch.

    Args:
        reduction: how the images' scores are reduced.
        output_transform: takes `(y_pred, y)` from the engine's output, as `from_engine(["pred", "label"])` does.
        save_details: whether each image's score is kept in `engine.state.metric_details`.
    """

    metric = PanopticQualityMetric
