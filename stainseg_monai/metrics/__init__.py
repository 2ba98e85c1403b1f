"""Scores for segmentation, types and colour. The MONAI metrics and handlers are imported on first use."""

from typing import Any

__all__ = ["AggregatedJaccard", "AggregatedJaccardMetric", "PanopticQuality", "PanopticQualityMetric"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stainseg_monai.metrics import instance_metrics

    return getattr(instance_metrics, name)
