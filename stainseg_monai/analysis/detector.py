"""From pixels to nuclei: the network, test-time augmentation and the instance decoder."""

from types import MethodType
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.runtimes.opening import DeviceRuntime
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.options import Options
from stainseg_monai.nuclei.assignment import EDGE_LEVEL, LEVELS_PER_LOGIT
from stainseg_monai.nuclei.augmentation import ALL_VIEWS, View, mean_over_views
from stainseg_monai.nuclei.decoder import Decoder, Placement, logit
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.standardization import PixelMap, fit_standardization, unchanged


class Patch(NamedTuple):
    """The part of a tile that the network must see.

    Args:
        rgb: the image's own H×W×3 uint8 pixels in `placement.window`.
        model_rgb: the same, resampled to the network's grid.
        placement: where the patch lies, and where in it nuclei may be.
        standardize: the slide's `Detector.standardization`.
        inferred: an input that the network has seen already, with its output, which saves a pass if it is the same.
    """

    rgb: np.ndarray
    model_rgb: np.ndarray
    placement: Placement
    standardize: PixelMap = unchanged
    inferred: tuple[np.ndarray, np.ndarray] | None = None


class Detection(NamedTuple):
    """What a detector made of a patch.

    Args:
        nuclei: in the image's coordinates.
        maps: the network's C×H×W output. A GPU that decodes sends back only the first channel, the foreground's logit,
            in steps of 1/16, unless the model also restains.
    """

    nuclei: Nuclei
    maps: np.ndarray


class Detector(Model):
    """Finds the nuclei of a patch in three steps, which a subclass may replace: `preprocess`, `infer` and `decode`.

    On a GPU, the seeds and the assignment of pixels to them stay on the device. If `infer`, `decode`, `__call__` or the
    decoder's class has been replaced, the maps come to the host instead, and those steps run as they do on a CPU.

    Args:
        options: name the model, and say where and how to run it; by default `Options()`.
    """

    def __init__(self, options: Options | None = None) -> None:
        options = options or Options()
        super().__init__(Bundle.find(options.model).with_nuclei(), options)
        self.decoder = Decoder.from_spec(self.spec)

    def __call__(self, patch: Patch) -> Detection:
        model_rgb = self.preprocess(patch)
        if patch.inferred and np.array_equal(patch.inferred[0], model_rgb):
            maps = patch.inferred[1]
        elif isinstance(self.runtime, DeviceRuntime) and self._has_usual_steps():
            return self._detect_on_device(self.runtime, model_rgb, patch.placement)
        else:
            maps = self.infer(model_rgb)
        return Detection(self.decode(maps, patch.placement), maps)

    def standardization(self, sample: ColourSample) -> PixelMap:
        """The colour mapping that the network expects on this slide's pixels. It is fitted once for each slide."""
        return fit_standardization(self.spec.standardization, sample)

    def preprocess(self, patch: Patch) -> np.ndarray:
        """The network's input, as H×W×3 uint8 on its grid."""
        return patch.standardize(patch.model_rgb)

    def decode(self, maps: np.ndarray, placement: Placement) -> Nuclei:
        return self.decoder.decode(maps, placement)

    @property
    def _views(self) -> tuple[View, ...]:
        return ALL_VIEWS if self.options.quality == "high" else ALL_VIEWS[:1]

    def _run(self, model_rgb: np.ndarray) -> np.ndarray:
        if isinstance(self.runtime, DeviceRuntime):
            return self.runtime.mean_over_views(model_rgb, self._views)
        return mean_over_views(self.runtime, model_rgb, self._views)

    def _has_usual_steps(self) -> bool:
        """Whether no step that makes or reads the maps has been replaced, in a subclass or on this object."""
        return type(self.decoder) is Decoder and all(
            getattr(self, name) == MethodType(getattr(Detector, name), self) for name in ("__call__", "infer", "decode")
        )

    def _detect_on_device(self, runtime: DeviceRuntime, model_rgb: np.ndarray, placement: Placement) -> Detection:
        shape, padded = (len(model_rgb), model_rgb.shape[1]), self._padded(model_rgb)
        assigned, maps = runtime.assign(padded, self._views, self.decoder, shape, placement.tissue, self.spec.restains)
        if maps is None:
            logit_of_level = (np.arange(256) - EDGE_LEVEL) / LEVELS_PER_LOGIT + logit(self.decoder.foreground)
            maps = cv2.LUT(assigned.foreground, logit_of_level.astype(np.float32))[None]
        return Detection(self.decoder.outline(assigned, placement), maps)
