"""Training crops and their targets."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from monai.transforms import Randomizable, Transform

from stainseg_monai.io.annotations.labels import UNANNOTATED
from stainseg_monai.nuclei.targets import SUPERSAMPLING, training_targets
from stainseg_monai.transforms.layout import to_channels


class RandFieldCropd(Randomizable, Transform):
    """Cut a turned, flipped and scaled square from a loaded field, at the network's spacing.

    `label` comes out twice as fine as `image`; what lies outside the field is unannotated.
    """

    def __init__(self, size: int, model_mpp: float, scale: float = 1.3, stretch: float = 1.15) -> None:
        self.size, self.model_mpp = size, model_mpp
        self.log_scale, self.log_stretch = np.log(scale), np.log(stretch)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        side = self.size * SUPERSAMPLING
        to_field, size = self._draw_warp(data, side), (side, side)
        flags = cv2.WARP_INVERSE_MAP
        rgb = cv2.warpAffine(
            data["image"], to_field, size, flags=flags | cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
        )
        image = to_channels(cv2.resize(rgb, (self.size, self.size), interpolation=cv2.INTER_AREA))
        if "label" not in data:
            return {"image": image, "label": np.full(size, UNANNOTATED, np.int32)}
        label = cv2.warpAffine(data["label"], to_field, size, flags=flags | cv2.INTER_NEAREST, borderValue=UNANNOTATED)
        return {"image": image, "label": label.astype(np.int32)}

    def _draw_warp(self, data: Mapping[str, Any], side: int) -> np.ndarray:
        angle = self.R.uniform(0, 2 * np.pi) if self.R.rand() < 0.5 else self.R.randint(4) * np.pi / 2
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        stretch = np.exp(self.R.uniform(-self.log_stretch, self.log_stretch) * np.array([1, -1]))
        microns = self.model_mpp / SUPERSAMPLING * np.exp(self.R.uniform(-self.log_scale, self.log_scale))
        flip = np.array([self.R.choice([-1, 1]), 1])
        linear = (turn * stretch * flip * microns) / np.array(data["pixel_size"])[:, None]

        # Crops may overhang a little, or a field's rim would seldom be seen.
        extent = np.array(data["image"].shape[1::-1])
        margin = np.minimum(0.42 * side * microns / np.array(data["pixel_size"]), extent / 2)
        centre = self.R.uniform(margin, extent - margin)
        return np.column_stack([linear, centre - linear @ np.full(2, (side - 1) / 2)])


class NucleiTargetsd(Transform):
    """Replace a crop's instance `label` with the maps that the network learns."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "label": training_targets(data["label"])}
