"""Score a network on labelled fields, through the bundle's own pre- and postprocessing."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import Evaluator
from monai.inferers import Inferer, SimpleInferer

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.model_spec import ModelSpec, colour_channels
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.networks.loading import load_network
from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.data.classes import classed_nuclei
from stainseg_monai.training.data.datasets import FieldDataset
from stainseg_monai.training.data.fields import Field
from stainseg_monai.training.starting import StartingModel, types_of
from stainseg_monai.training.trainer import Findings
from stainseg_monai.training.validation.restaining_checks import rejection, restaining_scores
from stainseg_monai.training.verdict import Change, Verdict, counted, judge
from stainseg_monai.transforms import DecodeNucleid, ToModelGridd

# The best weights have the highest sum of these scores, each times its factor.
_IN_SCORE = {"aji": 1.0, "typed_right": 0.25, "colour_gap": -0.004}
_MEASURES: dict[str, dict[str, Any]] = {
    "aji": {"measure": "AJI"},
    "typed_right": {"measure": "the share of nuclei typed right", "margin": 0.01},
    "colour_gap": {"measure": "the CIELAB distance to the reference stain", "margin": 0.5, "lower_is_better": True},
}
_STRIP_DOUBT = "The strips are cut from the training fields and say little about other tissue; label three or more."


class FieldEvaluator(Evaluator):
    """Leaves each score's weighted mean in `state.metrics`, and pictures of the fullest field in `panels`.

    The best weights have the highest `score`: AJI, plus a quarter of the share of classed nuclei that are typed right,
    less a little for a restained colour that is off `reference`.

    Args:
        device: where the network runs.
        dataset: labelled fields, on the network's grid.
        network: the network to score.
        inferer: runs it on one field.
        postprocessing: decodes `pred` into instance ids, and leaves the `nuclei` in the item.
        reference: the stain that a generator should reach.
        start: the run's starting model. Without starting weights, the verdict compares with `fast` instead.
        training_fields: the listed training fields, so that the verdict can say what they share with `dataset`.
        val_handlers: handlers with an `attach` method.
    """

    def __init__(
        self,
        device: torch.device,
        dataset: FieldDataset,
        network: EncoderDecoders,
        inferer: Inferer,
        postprocessing: Callable,
        reference: Reference | None = None,
        start: StartingModel | None = None,
        training_fields: Sequence[Field] = (),
        val_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(device, range(len(dataset)), decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.reference, self.start, self._training_fields = reference, start, training_fields
        self.panels: dict[str, torch.Tensor] = {}
        self.findings: Findings = {}
        self._scores: dict[int, dict[str, float]] = {}
        self._guesses: dict[int, dict[str, float]] = {}
        self._most_nuclei = 0
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarize)
        self._register_handlers(val_handlers or [])

    @property
    def rejection(self) -> str | None:
        return rejection(self.state.metrics) if "stain" in self.network.decoders else None

    @property
    def digest(self) -> str:
        return self.dataset.digest

    def baseline(self) -> Findings:
        """The starting weights' scores or, without any, those of `fast`. New types have to beat the best guess."""
        before = dict(self.findings)
        if self._rival_is_fast:
            fast = evaluator_of(Bundle.shipped("fast"), self.dataset.data, self.state.device)
            fast.run()
            before |= {name: values for name, values in fast.findings.items() if name == "aji"}
        if self.start and self.start.types != tuple(types_of(self.network)):
            before |= self._by_unit(self._guesses)
        return before

    def judge(self, before: Findings, after: Findings) -> Verdict:
        rival = "`fast` as shipped" if self._rival_is_fast else "the starting weights"
        if "typed_right" in after and self.start and self.start.types != tuple(types_of(self.network)):
            rival += " (for types, against always naming a field's commonest class)"
        return judge_fields(before, after, rival, self.dataset.data, self._training_fields)

    @property
    def _rival_is_fast(self) -> bool:
        return bool(self.start and not self.start.init and "nuclei" in self.network.decoders)

    def _iteration(self, engine: Evaluator, index: Any) -> Field:
        field = self.dataset[index]
        image = torch.as_tensor(field["image"])[None].to(self.state.device)
        with self.mode(self.network), mixed_precision(self.state.device):
            maps = self.inferer(image, self.network)[0].float().cpu()
        scores: dict[str, float] = {}
        panels = {"image": field["image"]}
        if "nuclei" in self.network.decoders:
            field = self.postprocessing({**field, "pred": maps})
            found = np.asarray(field["pred"][0])
            if field["nuclei_labels"].instances is not None:
                scores |= segmentation_scores(found, field["label"])
            scores |= self._type_scores(index, field, found)
            panels |= {"nuclei": maps[FOREGROUND].sigmoid(), "centres": maps[CENTRE].sigmoid()}
        if "stain" in self.network.decoders and self.reference:
            panels["restained"] = maps[colour_channels(self.network.channel_names)].clamp(0, 1)
            scores |= restaining_scores(field, panels["restained"], self.reference)
        self._scores[index] = scores
        if (nuclei := (field["label"] > 0).sum()) >= self._most_nuclei:
            self._most_nuclei, self.panels = nuclei, panels
        return field

    def _type_scores(self, index: int, field: Field, found: np.ndarray) -> dict[str, float]:
        """A classed nucleus that the network misses counts as typed wrong, so that finding fewer never pays."""
        nucleus, wanted = classed_nuclei(field, found, types_of(self.network))
        if not len(wanted):
            return {}
        given = np.append(field["nuclei"]["type"] if len(field["nuclei"]) else [], -1)[nucleus]
        self._guesses[index] = {"typed_right": np.bincount(wanted).max() / len(wanted)}
        return {"typed_right": float(np.mean(given == wanted))}

    def _summarize(self) -> None:
        metrics = self.state.metrics
        for name in dict.fromkeys(name for scores in self._scores.values() for name in scores):
            scored = [index for index, scores in self._scores.items() if name in scores]
            weights = [self.dataset.data[index].get("weight", 1.0) for index in scored]
            metrics[name] = float(np.average([self._scores[index][name] for index in scored], weights=weights))
        metrics["score"] = sum(factor * metrics.get(name, 0.0) for name, factor in _IN_SCORE.items())
        self.findings = self._by_unit(self._scores)

    def _by_unit(self, by_field: Mapping[int, Mapping[str, float]]) -> Findings:
        """One patient's fields are not independent, so each patient counts once, unless there is only one."""
        patients = [field.get("patient", index) for index, field in enumerate(self.dataset.data)]
        units = patients if len(set(patients)) > 1 else range(len(patients))
        grouped: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
        for index, scores in by_field.items():
            for name in scores.keys() & _MEASURES:
                grouped[name][units[index]].append(scores[name])
        return {name: [float(np.mean(values)) for values in by_unit.values()] for name, by_unit in grouped.items()}


def evaluator_of(bundle: Bundle, fields: Sequence[Field], device: torch.device) -> FieldEvaluator:
    """An evaluator of a stored model."""
    return evaluator_for(load_network(bundle).to(device), bundle.spec, fields, device)


def evaluator_for(
    network: EncoderDecoders, spec: ModelSpec, fields: Sequence[Field], device: torch.device
) -> FieldEvaluator:
    """An evaluator on fields that are prepared as this model needs them."""
    dataset = FieldDataset(
        fields, ToModelGridd(model_mpp=spec.mpp, stride_px=spec.stride_px), None, spec.standardization
    )
    decode = DecodeNucleid(thresholds=spec.thresholds, channels=spec.channels)
    return FieldEvaluator(device, dataset, network, SimpleInferer(), decode)


def judge_fields(
    before: Findings, after: Findings, rival: str, fields: Sequence[Field], training_fields: Sequence[Field]
) -> Verdict:
    """The verdict from two models' `findings` on the listed `fields`."""
    changes = [
        Change(before=before[name], after=after[name], **measure)
        for name, measure in _MEASURES.items()
        if name in before and name in after
    ]
    if any("part" in field for field in fields):
        return judge(changes, rival, f"a strip of each of {counted(len(fields), 'field')}", _STRIP_DOUBT)

    def shares(key: str) -> bool:
        return bool(({field.get(key) for field in fields} & {field.get(key) for field in training_fields}) - {None})

    patients = {field.get("patient", index) for index, field in enumerate(fields)}
    data = f"{counted(len(fields), 'held-out field')} of {counted(len(patients), 'patient')}"
    if shares("image_digest") or shares("patient"):
        data += f", from {'images' if shares('image_digest') else 'patients'} that also gave training fields"
    return judge(changes, rival, data)
