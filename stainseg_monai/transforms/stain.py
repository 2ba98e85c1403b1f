"""Stain augmentation."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import convert_to_dst_type, convert_to_numpy

from stainseg_monai.stain.density import stain_basis, unit_rows

# Between what published tables give and what scanners show; only the directions of jitter depend on it.
_BASIS = stain_basis(np.array([[0.60, 0.72, 0.35], [0.15, 0.90, 0.35]]))
_UNMIX = np.linalg.inv(_BASIS)


class RandStain(RandomizableTransform):
    """Restain a 3×H×W image in 0–1 as another lab might: other hues and amounts of each stain, and another lamp.

    `strength` scales every change; 0 leaves the image as it is.
    """

    def __init__(self, prob: float = 0.9, strength: float = 1.0) -> None:
        super().__init__(prob)
        self.strength = strength

    def __call__(self, img: Any) -> Any:
        self.randomize(None)
        if not self._do_transform:
            return img
        density = -np.log(np.maximum(convert_to_numpy(img, dtype=np.float32).reshape(3, -1), 1 / 255))

        # Taking away the palest colour brightens dim microscopes, and clears a haze of stain.
        palest = density[:, density.sum(axis=0).argmin(), None]
        density = density - palest * np.float32(min(1.0, self.strength) * min(1.0, self.R.uniform(0, 1.6)))
        hues = unit_rows(_BASIS + self.R.normal(0, 0.07 * self.strength, (3, 3)))
        amounts = np.exp(self._jitter(0.4) + self._jitter(0.25, 3) + self._jitter(0.3) * np.array([0, 1, 0]))
        density = (_UNMIX * amounts @ hues).T.astype(np.float32) @ density
        lamp = (np.abs(self._jitter(0.12)) + self._jitter(0.03, (3, 1))).astype(np.float32)
        image = np.exp(-density - lamp)

        mean = image.mean(axis=1, keepdims=True)
        image = (mean + (image - mean) * np.exp(self._jitter(0.25)).astype(np.float32)).clip(0, 1)
        return convert_to_dst_type(image.reshape(img.shape), img)[0]

    def _jitter(self, limit: float, shape: int | tuple[int, ...] = 1) -> np.ndarray:
        return self.R.uniform(-limit, limit, shape) * self.strength


class RandStaind(RandomizableTransform, MapTransform):
    """`RandStain` for dictionaries; each key gets a stain of its own. With `into`, the result goes there instead."""

    def __init__(
        self, keys: KeysCollection = "image", prob: float = 0.9, strength: float = 1.0, into: str | None = None
    ) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)
        self.restain, self.into = RandStain(prob, strength), into

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self.restain.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{self.into or key: self.restain(data[key]) for key in self.key_iterator(data)}}
