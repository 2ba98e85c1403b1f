"""From pixels to nuclei: the network, test-time augmentation and the instance decoder."""

from typing import NamedTuple

import numpy as np

from stainseg_monai.analysis.model import Model
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.options import Options
from stainseg_monai.nuclei.augmentation import ALL_VIEWS, mean_over_views
from stainseg_monai.nuclei.decoder import Decoder, Placement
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
    """A patch's nuclei, in the image's coordinates, and the network's C×H×W output from which they were decoded."""

    nuclei: Nuclei
    maps: np.ndarray


class Detector(Model):
    """Finds the nuclei of a patch in three steps, which a subclass may replace: `preprocess`, `infer` and `decode`.

    Args:
        options: name the model, and say where and how to run it; by default `Options()`.
    """

    def __init__(self, options: Options | None = None) -> None:
        options = options or Options()
        super().__init__(Bundle.find(options.model).with_nuclei(), options)
        self.decoder = Decoder.from_spec(self.spec)

    def __call__(self, patch: Patch) -> Detection:
        model_rgb = self.preprocess(patch)
        is_known = patch.inferred and np.array_equal(patch.inferred[0], model_rgb)
        maps = patch.inferred[1] if patch.inferred and is_known else self.infer(model_rgb)
        return Detection(self.decode(maps, patch.placement), maps)

    def standardization(self, sample: ColourSample) -> PixelMap:
        """The colour mapping that the network expects on this slide's pixels. It is fitted once for each slide."""
        return fit_standardization(self.spec.standardization, sample)

    def preprocess(self, patch: Patch) -> np.ndarray:
        """The network's input, as H×W×3 uint8 on its grid."""
        return patch.standardize(patch.model_rgb)

    def decode(self, maps: np.ndarray, placement: Placement) -> Nuclei:
        return self.decoder.decode(maps, placement)

    def _run(self, model_rgb: np.ndarray) -> np.ndarray:
        return mean_over_views(self.runtime, model_rgb, ALL_VIEWS if self.options.quality == "high" else ALL_VIEWS[:1])
