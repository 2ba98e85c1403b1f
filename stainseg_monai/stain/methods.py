"""The classical normalizers. Each describes a sample by a few numbers, and moves colours between two descriptions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from stainseg_monai.stain.density import from_lab, quantiles, stain_basis, to_lab
from stainseg_monai.stain.estimation import macenko_stains, vahadane_stains

Description = dict[str, np.ndarray]

_MAX_GAIN = 2.5
_MAX_LAB_GAIN = (_MAX_GAIN, 1.2, 1.2)  # stretching hues further turns the nuclei of red slides green
_ABSENT = 0.12  # a stain whose strongest pixels stay below this density is not there to amplify


class Method(Protocol):
    def describe(self, density: np.ndarray) -> Description: ...

    def transfer(self, density: np.ndarray, source: Description, reference: Description) -> np.ndarray: ...


def _gain(source: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return (np.maximum(reference, 1e-3) / np.maximum(source, 1e-3)).clip(1 / _MAX_GAIN, _MAX_GAIN)


@dataclass(frozen=True)
class Unmixing:
    """Swap each stain's hue for the reference's, and match the density of its strongest pixels."""

    estimate: Callable[[np.ndarray], np.ndarray]

    def describe(self, density: np.ndarray) -> Description:
        stains = self.estimate(density)
        amounts = np.linalg.inv(stain_basis(stains))[:, :2].T @ density.T
        return {"stains": stains, "peaks": quantiles(amounts, 0.99)[:, 0]}

    def transfer(self, density: np.ndarray, source: Description, reference: Description) -> np.ndarray:
        gain = _gain(source["peaks"], reference["peaks"])
        gain = np.where(source["peaks"] < _ABSENT, np.minimum(gain, 1), gain)
        # What neither stain explains is carried over: dropping it would move an image that is its own reference.
        unmix, mix = np.linalg.inv(stain_basis(source["stains"])), stain_basis(reference["stains"])
        return density @ (unmix * np.append(gain, 1) @ mix)


class Reinhard:
    """Match the tissue's mean and spread in CIELAB (after Reinhard et al., 2001)."""

    def describe(self, density: np.ndarray) -> Description:
        mean, spread = cv2.meanStdDev(to_lab(density)[None])
        return {"mean": mean[:, 0], "spread": spread[:, 0]}

    def transfer(self, density: np.ndarray, source: Description, reference: Description) -> np.ndarray:
        lab = to_lab(density)
        gain = np.minimum(_gain(source["spread"], reference["spread"]), _MAX_LAB_GAIN)
        moved = (lab - source["mean"]) * gain + reference["mean"]
        # As a difference, so that the round trip's own error cancels.
        return density + np.subtract(*np.split(from_lab(np.concatenate([moved, lab])), 2))


METHODS: dict[str, Method] = {
    "macenko": Unmixing(macenko_stains),
    "vahadane": Unmixing(vahadane_stains),
    "reinhard": Reinhard(),
}
DEFAULT_METHOD = "guided"  # which needs a network, and so is fitted in `analysis`
METHOD_NAMES = (DEFAULT_METHOD, *METHODS)
