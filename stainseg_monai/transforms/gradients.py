"""Sobel gradients, which guide HDGAN's sampling and its discriminator."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform
from torch.nn import functional

from stainseg_monai.transforms.layout import has_channels_last, white_level

DENSITY_CLASSES = ("sparse", "medium", "dense")
_SPARSE_BELOW, _DENSE_ABOVE = 0.1, 0.5


def _as_floats(image: Any) -> torch.Tensor:
    """With the channels first. Differences of unsigned integers would wrap around."""
    tensor = image if isinstance(image, torch.Tensor) else torch.tensor(image)
    tensor = tensor if tensor.is_floating_point() else tensor.float()
    return tensor.movedim(-1, 0) if has_channels_last(tensor) else tensor


def gradient_magnitude(image: Any) -> torch.Tensor:
    """Each channel's slope for each pixel, of a C×H×W image or a batch. Differentiable, also where it is flat."""
    padded = functional.pad(_as_floats(image), (1, 1, 1, 1), mode="replicate")
    along_x, along_y = padded[..., 2:] - padded[..., :-2], padded[..., 2:, :] - padded[..., :-2, :]
    x = along_x[..., :-2, :] + 2 * along_x[..., 1:-1, :] + along_x[..., 2:, :]
    y = along_y[..., :-2] + 2 * along_y[..., 1:-1] + along_y[..., 2:]
    return (x * x + y * y + 1e-6).sqrt() / 8


def edge_strength(image: Any) -> torch.Tensor:
    """The H×W gradient of an RGB image's grey level, with white as 1."""
    grey = _as_floats(image)[..., :3, :, :].mean(dim=-3, keepdim=True) / white_level(image)
    return gradient_magnitude(grey)[..., 0, :, :]


def density_class(density: torch.Tensor) -> torch.Tensor:
    """The index in `DENSITY_CLASSES` of each share of edge pixels."""
    return (density >= _SPARSE_BELOW).long() + (density > _DENSE_ABOVE)


class SobelChannels(Transform):
    """Append each channel's gradient magnitude to a C×H×W image or a batch, in the image's own units.

    Args:
        gain: multiplies the gradients.
    """

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def __call__(self, img: Any) -> torch.Tensor:
        both = torch.cat([_as_floats(img), self.gain * gradient_magnitude(img)], dim=-3)
        return both.movedim(0, -1) if has_channels_last(img) else both


class GradientDensity(Transform):
    """The share of pixels that lie on an edge, in an RGB image or in each image of a batch.

    Args:
        threshold: the slope of the grey level, with white as 1, above which a pixel lies on an edge.
    """

    def __init__(self, threshold: float = 0.04) -> None:
        self.threshold = threshold

    def __call__(self, img: Any) -> torch.Tensor:
        return (edge_strength(img) > self.threshold).float().mean(dim=(-2, -1))

    def of_windows(self, img: Any, side: int, stride: int) -> torch.Tensor:
        """The share in each square window of one image, by row and column."""
        edges = (edge_strength(img) > self.threshold).float()
        return functional.avg_pool2d(
            functional.avg_pool2d(edges[None], (side, 1), (stride, 1)), (1, side), (1, stride)
        )[0]


class SobelChannelsd(MapTransform):
    """`SobelChannels` for the images under `keys`."""

    def __init__(self, keys: KeysCollection = "image", gain: float = 1.0, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.append = SobelChannels(gain)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.append(data[key]) for key in self.key_iterator(data)}}


class GradientDensityd(MapTransform):
    """`GradientDensity` for the images under `keys`. It adds `<key>_density`, and `<key>_density_class`.

    The class is 0 for sparse, 1 for medium and 2 for dense.
    """

    def __init__(
        self, keys: KeysCollection = "image", threshold: float = 0.04, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.measure = GradientDensity(threshold)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(data):
            density = self.measure(data[key])
            item |= {f"{key}_density": density, f"{key}_density_class": density_class(density)}
        return item
