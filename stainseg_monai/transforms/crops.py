"""Training crops and their targets."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable

from stainseg_monai.io.annotations.annotations import UNANNOTATED
from stainseg_monai.nuclei.targets import SUPERSAMPLING, training_targets
from stainseg_monai.transforms.layout import to_channels


class RandFieldCropd(Randomizable, MapTransform):
    """Cut a turned, flipped and scaled square from a loaded field, at the network's spacing.

    The field has an H×W×3 uint8 image, its `pixel_size`, and perhaps H×W maps of instance ids and of types. The result
    holds the image as 3×size×size from 0 to 1, both maps twice as fine, and the field's `palette` if it has one. What
    lies outside the field, or has no map, is unannotated.

    Args:
        size: the crop's side, in the network's pixels.
        model_mpp: the network's µm per pixel.
        scale: the largest factor by which the crop is enlarged or reduced.
        stretch: the largest factor by which it is stretched along one axis.
        keys: the names of the image, the instance ids and the types, in that order.
    """

    def __init__(
        self,
        size: int,
        model_mpp: float,
        scale: float = 1.3,
        stretch: float = 1.15,
        keys: KeysCollection = ("image", "label", "types"),
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys=True)
        self.size, self.model_mpp = size, model_mpp
        self.log_scale, self.log_stretch = np.log(scale), np.log(stretch)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        side, (image_key, *map_keys) = self.size * SUPERSAMPLING, self.keys
        to_field, size = self._draw_warp(data[image_key].shape, data["pixel_size"], side), (side, side)
        smooth, nearest = (cv2.WARP_INVERSE_MAP | flag for flag in (cv2.INTER_LINEAR, cv2.INTER_NEAREST))
        rgb = cv2.warpAffine(data[image_key], to_field, size, flags=smooth, borderMode=cv2.BORDER_REFLECT)
        crop = {image_key: to_channels(cv2.resize(rgb, (self.size, self.size), interpolation=cv2.INTER_AREA))}
        for key, outside in zip(map_keys, (UNANNOTATED, 0), strict=False):
            if key in data:
                crop[key] = cv2.warpAffine(data[key], to_field, size, flags=nearest, borderValue=outside).astype(
                    np.int32
                )
            else:
                crop[key] = np.full(size, outside, np.int32)
        return crop | ({"palette": data["palette"]} if "palette" in data else {})

    def _draw_warp(self, shape: tuple[int, ...], pixel_size: tuple[float, float], side: int) -> np.ndarray:
        angle = self.R.uniform(0, 2 * np.pi) if self.R.rand() < 0.5 else self.R.randint(4) * np.pi / 2
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        stretch = np.exp(self.R.uniform(-self.log_stretch, self.log_stretch) * np.array([1, -1]))
        microns = self.model_mpp / SUPERSAMPLING * np.exp(self.R.uniform(-self.log_scale, self.log_scale))
        flip = np.array([self.R.choice([-1, 1]), 1])
        linear = (turn * stretch * flip * microns) / np.array(pixel_size)[:, None]

        # Crops may overhang a little, or a field's rim would seldom be seen.
        extent = np.array(shape[1::-1])
        margin = np.minimum(0.42 * side * microns / np.array(pixel_size), extent / 2)
        centre = self.R.uniform(margin, extent - margin)
        return np.column_stack([linear, centre - linear @ np.full(2, (side - 1) / 2)])


class NucleiTargetsd(MapTransform):
    """Replace a crop's (2H)×(2W) instance ids with the 5×H×W maps that the network learns, and halve its types too.

    Args:
        keys: the names of the instance ids.
        types_key: the name of the map of types, if the crop has one. Background has no type.
    """

    def __init__(self, keys: KeysCollection = "label", types_key: str = "types") -> None:
        super().__init__(keys)
        self.types_key = types_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        crop = {**data, **{key: training_targets(data[key]) for key in self.key_iterator(data)}}
        if self.types_key in data:
            crop[self.types_key] = (data[self.types_key] * (data[self.keys[0]] != 0))[
                ::SUPERSAMPLING, ::SUPERSAMPLING
            ].copy()
        return crop
