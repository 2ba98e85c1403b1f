"""Lend a crop the colours of other images, such as a lab's unlabelled slides."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection

from stainseg_monai.transforms.augmentation import RandImaged
from stainseg_monai.transforms.layout import RGBImage

_SAMPLED_PIXELS = 4096
_OFFSET = 0.02  # keeps the square root from magnifying the noise of glass
_MIN_VARIANCE = 1e-5


def _root_density(colours: np.ndarray) -> np.ndarray:
    """Pale and dark images have about the same spread in the square root of optical density."""
    return np.sqrt(_OFFSET - np.log(colours.clip(1 / 255, 1)))


def palette_of(rgb: np.ndarray) -> np.ndarray:
    """4×3: the mean and then the covariance of an H×W×3 uint8 image's colours, as square roots of optical density."""
    step = max(1, int((rgb[..., 0].size / _SAMPLED_PIXELS) ** 0.5))
    roots = _root_density(rgb[::step, ::step].reshape(-1, 3) / 255)
    return np.vstack([roots.mean(axis=0), np.cov(roots.T, bias=True) + _MIN_VARIANCE * np.eye(3)])


def _square_root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T


class RandPaletted(RandImaged):
    """Give an image the colours' mean and covariance from one of `palettes`, by the linear map that moves it least.

    Args:
        palettes: each from `palette_of`. Without any, images are left as they are.
        keys: the RGB images to change, all in the same way.
        prob: the probability of the change.
        palette_key: the palette of the whole image that a crop is from. An item without one is taken to be whole.
        into: the key that gets the result, or an unchanged copy, in place of the image's own.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        palettes: Sequence[np.ndarray],
        keys: KeysCollection = "image",
        prob: float = 1.0,
        palette_key: str = "palette",
        into: str | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, prob if len(palettes) else 0.0, allow_missing_keys)
        self.palettes, self.palette_key, self.into = palettes, palette_key, into

    def __call__(self, data: Any) -> dict[Hashable, Any]:
        changed = super().__call__(data)
        return {**data, self.into: changed[self.keys[0]]} if self.into else changed

    def _changed(self, image: RGBImage, item: dict[Hashable, Any]) -> np.ndarray:
        own = item[self.palette_key] if self.palette_key in item else palette_of(image.picture)
        wanted = self.palettes[self.R.randint(len(self.palettes))]
        root = _square_root(own[1:])
        inverse = np.linalg.inv(root)
        matrix = inverse @ _square_root(root @ wanted[1:] @ root) @ inverse
        shift = (wanted[0] - matrix @ own[0]).astype(np.float32)[:, None]
        roots = matrix.astype(np.float32) @ _root_density(image.channels).reshape(3, -1) + shift
        return np.exp(_OFFSET - np.square(roots.clip(0))).clip(0, 1).reshape(image.channels.shape)
