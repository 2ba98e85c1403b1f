"""Convert between pictures (H×W×3 uint8), network inputs (3×H×W, 0 to 1) and whatever MONAI's loaders give."""

from typing import Any, NamedTuple

import numpy as np
import torch
from monai.utils import convert_to_dst_type

from stainseg_monai.core.errors import StainsegError

# Noise or sharpening may carry an image past its white, but not this far; and no H&E image in 0-255 is this dark.
_OVERSHOOT = 4


def to_channels(rgb: np.ndarray) -> np.ndarray:
    return np.moveaxis(rgb, -1, 0).astype(np.float32, order="C") / 255


def to_picture(image: np.ndarray | torch.Tensor) -> np.ndarray:
    return np.moveaxis(np.rint(to_array(image).clip(0, 1) * 255), 0, -1).astype(np.uint8, order="C")


def to_array(image: Any) -> np.ndarray:
    """A tensor's values, without a copy where that is possible."""
    if not isinstance(image, torch.Tensor):
        return np.asarray(image)
    plain = image.detach().as_subclass(torch.Tensor).cpu()
    return (plain.float() if plain.is_floating_point() else plain).numpy()


def has_channels_last(image: Any) -> bool:
    """As after `LoadImaged` without `EnsureChannelFirstd`."""
    return image.ndim == 3 and image.shape[-1] in (3, 4) and image.shape[0] not in (1, 3, 4)


def white_level(image: Any) -> int:
    """1 or 255. `LoadImaged` gives floats from 0 to 255, so the type alone does not tell."""
    values = to_array(image)
    if values.dtype == np.uint8:
        return 255
    brightest = values.max()
    if brightest > _OVERSHOOT * 255:
        raise StainsegError(f"an image has values up to {brightest:g}; scale it to 0-1 or 0-255 first")
    return 255 if brightest > _OVERSHOOT else 1


class RGBImage(NamedTuple):
    """An RGB or RGBA image as a transform received it: an array or a tensor, channels first or last, 0-1 or 0-255."""

    given: Any
    values: np.ndarray  # channels first, with the given type and range
    white: int

    @classmethod
    def of(cls, image: Any) -> "RGBImage":
        values = to_array(image)
        values = np.moveaxis(values, -1, 0) if has_channels_last(values) else values
        if values.ndim != 3 or len(values) not in (3, 4):
            raise StainsegError(f"an image has the shape {tuple(values.shape)}; give RGB as 3×H×W or H×W×3")
        return cls(image, values, white_level(values))

    @property
    def channels(self) -> np.ndarray:
        """3×H×W float32, from 0 to 1."""
        colours = self.values[:3].astype(np.float32, copy=False)
        return colours if self.white == 1 else colours / 255

    @property
    def picture(self) -> np.ndarray:
        """H×W×3 uint8."""
        return np.moveaxis(self.values[:3], 0, -1) if self.values.dtype == np.uint8 else to_picture(self.channels)

    def replaced(self, channels: np.ndarray) -> Any:
        """3×H×W colours from 0 to 1, in the given image's layout, range and type, and with its alpha and metadata."""
        values = channels if self.white == 1 else channels * 255
        if self.values.dtype.kind != "f":
            values = np.rint(values).clip(0, self.white)
        if len(self.values) == 4:
            values = np.concatenate([values, self.values[3:]])
        if has_channels_last(self.given):
            values = np.moveaxis(values, 0, -1)
        return convert_to_dst_type(values, self.given)[0]
