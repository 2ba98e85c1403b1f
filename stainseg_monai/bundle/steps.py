"""Run a config's `preprocessing`, `network`, `inferer` and `postprocessing` on each tile of an analysis."""

import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
from monai.inferers import SimpleInferer
from monai.transforms import Compose, LoadImaged, ScaleIntensityRange, ScaleIntensityRanged
from torch import nn

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.detector import Detection, Detector, Patch, unchanged
from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.normalizers import GeneratorNormalizer
from stainseg_monai.analysis.runtimes.opening import Runtime
from stainseg_monai.bundle.label_maps import nuclei_of_labels
from stainseg_monai.bundle.users_network import FloatRuntime, is_own_network
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.options import Options
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.transforms.layout import to_array
from stainseg_monai.transforms.loading import LoadImageRGBd
from stainseg_monai.transforms.model_grid import (
    OUTLINES_ONLY,
    STREAMED,
    DecodeNucleid,
    NucleiToClassesd,
    ToModelGridd,
    maps_of,
)

logger = logging.getLogger(__name__)

# The analyzer reads each tile and writes the results itself.
_READING_AND_WRITING = (LoadImaged, LoadImageRGBd, NucleiToClassesd)


@dataclass
class Steps:
    """A config's standard keys, as what runs on each tile.

    Args:
        network: has its weights. If it and `preprocessing` are the bundle's own, its export runs in its place.
        preprocessing: takes `image`, a 3×H×W uint8 tile at the network's pixel size, to the network's input.
        inferer: is called with a batch of one input, and the network.
        postprocessing: takes `pred`, the network's C×H×W output, to instance ids or a mask, or to colours in 0-255.
    """

    network: nn.Module
    preprocessing: Callable
    inferer: Callable
    postprocessing: Callable

    def analyzer(self, bundle: Bundle, options: Options) -> Analyzer:
        """An analyzer in which these steps find the nuclei or, for a bundle that only restains, the colours."""
        if bundle.spec.finds_nuclei:
            return Analyzer(options=options, detector=_StepsDetector(self, bundle, options).simplified())
        analyzer = Analyzer(options=options)
        analyzer.normalizer = GeneratorNormalizer(_StepsGenerator(self, bundle, options))
        return analyzer


def _listed(transform: Any) -> list[Callable]:
    steps = transform.flatten().transforms if isinstance(transform, Compose) else transform
    listed = steps if isinstance(steps, list | tuple) else [steps]
    return [step for step in listed if not isinstance(step, _READING_AND_WRITING)]


def _is_only(steps: list[Callable], kind: type) -> bool:
    return [type(step) for step in steps] == [kind]


class _StepsModel(Model):
    """The part that a detector and a generator share: all steps up to the network's output."""

    def _adopt(self, steps: Steps) -> None:
        self._steps, self._before, self._after = steps, _listed(steps.preprocessing), _listed(steps.postprocessing)
        # The arguments of the usual steps become the model's facts, so the tiling and the fingerprint follow them.
        for step in self._before:
            if isinstance(step, ToModelGridd):
                self.spec = replace(self.spec, mpp=step.model_mpp, standardization=step.standardization)
        is_usual = {
            "preprocessing": _is_only(self._before, ToModelGridd),
            "network": is_own_network(steps.network, self.bundle),
            "inferer": type(steps.inferer) is SimpleInferer,
            "postprocessing": self._adopt_postprocessing(),
        }
        self._uses_export = is_usual["preprocessing"] and is_usual["network"]
        self._overridden = ", ".join(name for name, usual in is_usual.items() if not usual)
        # Nothing tells whether such a step is what it was in an earlier run, so no earlier result counts as finished.
        self._run_id = uuid.uuid4().hex if self._overridden else ""
        if self._overridden:
            logger.info("Running with your own %s", self._overridden)

    def _adopt_postprocessing(self) -> bool:
        """Return whether it is the usual one."""
        raise NotImplementedError

    @property
    def id(self) -> str:
        return super().id + self._run_id

    @cached_property
    def runtime(self) -> Runtime:
        runtime = super().runtime if self._uses_export else FloatRuntime(self._steps.network, self.options.device)
        if self._overridden:
            runtime.description = {**runtime.description, "overridden": self._overridden}
        return runtime

    def _predict(self, model_rgb: np.ndarray, item: dict[str, Any]) -> dict[str, Any]:
        item["image"] = torch.from_numpy(np.require(model_rgb, requirements="W")).permute(2, 0, 1)
        if not self._uses_export:
            item["image"] = item["image"].clone()  # an unknown step may work in place, on the slide's own pixels
        for step in self._before:
            item = step(item)
        return {**item, "pred": self._steps.inferer(torch.as_tensor(item["image"])[None], self._network)[0]}

    def _network(self, batch: torch.Tensor) -> torch.Tensor:
        """The network as the inferer sees it, with the runtime and any test-time augmentation behind it."""
        outputs = []
        for image in to_array(batch).transpose(0, 2, 3, 1):
            pixels = cv2.convertScaleAbs(image, alpha=255) if self._uses_export else image.astype(np.float32)
            outputs.append(Model.infer(self, pixels))
        return torch.from_numpy(outputs[0][None] if len(outputs) == 1 else np.stack(outputs))

    def _postprocess(self, item: dict[str, Any]) -> dict[str, Any]:
        for step in self._after:
            item = step(item)
        return item


class _StepsDetector(_StepsModel, Detector):
    def __init__(self, steps: Steps, bundle: Bundle, options: Options) -> None:
        Detector.__init__(self, replace(options, model=bundle))
        self._adopt(steps)

    def simplified(self) -> Detector:
        """The usual steps do just what `Detector` does, which needs no MONAI in the workers and decodes on a GPU."""
        if self._overridden:
            return self
        plain = Detector(self.options)
        plain.spec, plain.decoder = self.spec, Decoder.from_spec(self.spec)
        return plain

    def _adopt_postprocessing(self) -> bool:
        decode = self._after[-1] if self._after else None
        self._ends_in_outlines = type(decode) is DecodeNucleid
        if type(decode) is not DecodeNucleid or len(self._after) > 1:
            return False
        self.spec = replace(self.spec, thresholds=decode.thresholds)
        return decode.channels == self.spec.channels

    def infer(self, model_rgb: np.ndarray) -> np.ndarray:
        """For the guided normalizer, which looks at the nuclei too."""
        return _cropped(self._predict(model_rgb, {STREAMED: unchanged})["pred"], model_rgb)

    def __call__(self, patch: Patch) -> Detection:
        placement = patch.placement
        given = {STREAMED: patch.standardize, "placement": placement, OUTLINES_ONLY: self._ends_in_outlines}
        item = self._predict(patch.model_rgb, given)
        maps = maps_of(item["pred"], placement)
        item = self._postprocess(item)
        if self._ends_in_outlines:
            return Detection(item["nuclei"], maps)
        return Detection(nuclei_of_labels(item["pred"], maps, self.spec, placement, "nuclei" in item), maps)


class _StepsGenerator(_StepsModel):
    def __init__(self, steps: Steps, bundle: Bundle, options: Options) -> None:
        super().__init__(bundle, options)
        self._adopt(steps)

    def _adopt_postprocessing(self) -> bool:
        usual = vars(ScaleIntensityRange(a_min=0, a_max=1, b_min=0, b_max=255, clip=True))
        return _is_only(self._after, ScaleIntensityRanged) and vars(vars(self._after[0])["scaler"]) == usual

    def infer(self, model_rgb: np.ndarray) -> np.ndarray:
        colours = self._postprocess(self._predict(model_rgb, {STREAMED: unchanged}))["pred"]
        return _cropped(colours, model_rgb) / np.float32(255)


def _cropped(pred: Any, model_rgb: np.ndarray) -> np.ndarray:
    """Without what the preprocessing added to fill the network's stride."""
    return np.ascontiguousarray(to_array(pred)[:, : model_rgb.shape[0], : model_rgb.shape[1]])
