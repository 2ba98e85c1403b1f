"""Stain augmentation."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import cv2
import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform

from stainseg_monai.stain.density import stain_basis, unit_rows
from stainseg_monai.transforms.augmentation import RandImaged, instance_ids
from stainseg_monai.transforms.layout import RGBImage

# Between what published tables give and what scanners show; only the directions of jitter depend on it.
_BASIS = stain_basis(np.array([[0.60, 0.72, 0.35], [0.15, 0.90, 0.35]]))
_UNMIX = np.linalg.inv(_BASIS)


class RandStain(RandomizableTransform):
    """Restain an RGB image as another lab might, with other hues and amounts of each stain, and another lamp.

    The result has the image's layout, range and type.

    Args:
        prob: the probability of the change.
        strength: scales every change; 0 leaves the image as it is.
    """

    def __init__(self, prob: float = 0.9, strength: float = 1.0) -> None:
        super().__init__(prob)
        self.strength = strength

    def __call__(self, img: Any) -> Any:
        self.randomize(None)
        if not self._do_transform:
            return img
        given = RGBImage.of(img)
        density = -np.log(np.maximum(given.channels.reshape(3, -1), 1 / 255))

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
        return given.replaced(image.reshape(3, *given.values.shape[1:]))

    def _jitter(self, limit: float, shape: int | tuple[int, ...] = 1) -> np.ndarray:
        return self.R.uniform(-limit, limit, shape) * self.strength


class RandStaind(RandomizableTransform, MapTransform):
    """`RandStain` for dictionaries.

    Args:
        keys: the RGB images to restain. Each gets a stain of its own.
        prob: the probability of the change, for each image.
        strength: scales every change.
        into: the key that gets the result, in place of the image's own.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        prob: float = 0.9,
        strength: float = 1.0,
        into: str | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        RandomizableTransform.__init__(self, prob)
        self.restain, self.into = RandStain(prob, strength), into

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self.restain.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{self.into or key: self.restain(data[key]) for key in self.key_iterator(data)}}


class RandChromatind(RandImaged):
    """Fade a crop's nuclei, their insides more than their rims, as in vesicular nuclei.

    A few labelled fields seldom show them, and a network that has seen only dark nuclei misses them.

    Args:
        keys: the RGB images to change, all in the same way.
        prob: the probability of the change.
        label_key: the instance ids. They may be finer than the image.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        prob: float = 1.0,
        label_key: str = "label",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, prob, allow_missing_keys)
        self.label_key = label_key

    def _changed(self, image: RGBImage, item: dict[Hashable, Any]) -> np.ndarray:
        label, size = instance_ids(item[self.label_key]), image.values.shape[:0:-1]
        if not (label > 0).any() or not (label == 0).any():
            return image.channels

        def on_image(plane: np.ndarray) -> np.ndarray:
            return cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA)

        ids, window = label.astype(np.float32), np.ones((self.R.choice([5, 7, 9]),) * 2, np.uint8)
        fade = (self.R.uniform(0.3, 1.3) * self.R.uniform(0.4, 1, label.max() + 1))[label.clip(0)] * (label > 0)
        is_inside = cv2.erode(ids, window) == cv2.dilate(ids, window)
        inside = cv2.GaussianBlur(on_image(fade * is_inside), (0, 0), 0.7)
        clumps = cv2.resize(self.R.normal(0.9, 0.6, (size[1] // 3, size[0] // 3)), size, interpolation=cv2.INTER_CUBIC)
        weight = (on_image(fade) * self.R.uniform(0, 0.5) + inside * clumps.clip(0, 1.2)).clip(0, 1.1)

        density, background = -np.log(np.maximum(image.channels, 1 / 255)), on_image(label == 0)
        around = (density * background).sum(axis=(1, 2), keepdims=True) / background.sum()
        faded = density + weight * (self.R.uniform(0.5, 1) * around - density)
        return np.exp(-faded).clip(0, 1)
