"""Score a network on labelled fields, through the bundle's own pre- and postprocessing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Evaluator
from monai.inferers import Inferer, SimpleInferer

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.data.datasets import FieldDataset
from stainseg_monai.training.data.fields import Field
from stainseg_monai.training.validation.restaining_checks import rejection, restaining_scores
from stainseg_monai.transforms import DecodeNucleid

_AJI_PER_COLOUR_UNIT = 0.004


class FieldEvaluator(Evaluator):
    """Leaves each score's weighted mean in `state.metrics`, and pictures of the fullest field in `panels`.

    The best weights have the highest `score`: AJI, less a little for a restained colour that is off `reference`.
    """

    def __init__(
        self,
        device: torch.device,
        dataset: FieldDataset,
        network: EncoderDecoders,
        inferer: Inferer,
        postprocessing: Callable,
        reference: Reference | None = None,
        val_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(device, range(len(dataset)), decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.reference = reference
        self.panels: dict[str, torch.Tensor] = {}
        self._scores: dict[int, dict[str, float]] = {}
        self._most_nuclei = 0
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarize)
        self._register_handlers(val_handlers or [])

    @property
    def rejection(self) -> str | None:
        """Why the weights just scored must not be kept, if so."""
        return rejection(self.state.metrics) if "stain" in self.network.decoders else None

    def _iteration(self, engine: Evaluator, index: Any) -> Field:
        field = self.dataset[index]
        with self.mode(self.network), mixed_precision(self.state.device):
            maps = self.inferer(field["image"][None].to(self.state.device), self.network)[0].float().cpu()
        scores: dict[str, float] = {}
        panels = {"image": field["image"]}
        if "nuclei" in self.network.decoders:
            field = self.postprocessing({**field, "pred": maps})
            scores |= segmentation_scores(field["pred"][0].numpy(), field["label"])
            panels |= {"nuclei": maps[FOREGROUND].sigmoid(), "centres": maps[CENTRE].sigmoid()}
        if "stain" in self.network.decoders and self.reference:
            panels["restained"] = maps[-3:].clamp(0, 1)
            scores |= restaining_scores(field, panels["restained"], self.reference)
        self._scores[index] = scores
        if (nuclei := (field["label"] > 0).sum()) >= self._most_nuclei:
            self._most_nuclei, self.panels = nuclei, panels
        return field

    def _summarize(self) -> None:
        metrics = self.state.metrics
        for name in dict.fromkeys(name for scores in self._scores.values() for name in scores):
            scored = [index for index, scores in self._scores.items() if name in scores]
            weights = [self.dataset.data[index].get("weight", 1.0) for index in scored]
            metrics[name] = float(np.average([self._scores[index][name] for index in scored], weights=weights))
        metrics["score"] = metrics.get("aji", 0.0) - _AJI_PER_COLOUR_UNIT * metrics.get("colour_gap", 0.0)


def score_fields(
    network: EncoderDecoders, bundle: Bundle, dataset: FieldDataset, device: torch.device
) -> dict[str, float]:
    decode = DecodeNucleid(bundle.settings["thresholds"])
    evaluator = FieldEvaluator(device, dataset, network.to(device), SimpleInferer(), decode)
    evaluator.run()
    return evaluator.state.metrics
