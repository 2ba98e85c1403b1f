"""Score a network on labelled fields, through the bundle's own pre- and postprocessing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn

from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES, segmentation_scores
from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.training.datasets import FieldDataset


class NucleiEvaluator(Evaluator):
    """Leaves the weighted mean of each score in `state.metrics`, and the fullest field's result in `example`."""

    key = "aji"  # the score that picks the best weights

    def __init__(
        self,
        device: torch.device,
        dataset: FieldDataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable,
        val_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(device, range(len(dataset)), decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.scores: dict[int, dict[str, float]] = {}
        self.example: dict[str, Any] = {}
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarize)
        self._register_handlers(val_handlers or [])

    def _iteration(self, engine: Evaluator, index: Any) -> dict:
        field = self.dataset[index]
        with self.mode(self.network), mixed_precision(self.state.device):
            maps = self.inferer(field["image"][None].to(self.state.device), self.network)[0].float().cpu()
        result = self.postprocessing({**field, "pred": maps})
        self.scores[index] = segmentation_scores(result["pred"][0].numpy(), field["label"])
        if index == 0 or (field["label"] > 0).sum() > (self.example["label"] > 0).sum():
            self.example = {**result, "maps": maps}
        return result

    def _summarize(self) -> None:
        weights = [item.get("weight", 1.0) for item in self.dataset.data]
        for name in SEGMENTATION_SCORES:
            values = [scores[name] for scores in self.scores.values()]
            self.state.metrics[name] = float(np.average(values, weights=weights))
