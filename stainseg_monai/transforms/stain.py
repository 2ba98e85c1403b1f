"""Stain augmentation."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import cv2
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


class RandChromatind(RandomizableTransform):
    """Fade a crop's nuclei, their insides more than their rims, as in vesicular nuclei.

    A few labelled fields seldom show them, and a network that has seen only dark nuclei misses them.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        self.randomize(None)
        image, label = data["image"], data["label"]
        if not self._do_transform or not (label > 0).any() or not (label == 0).any():
            return dict(data)
        size = image.shape[:0:-1]

        def on_image(plane: np.ndarray) -> np.ndarray:
            return cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA)

        ids, window = label.astype(np.float32), np.ones((self.R.choice([5, 7, 9]),) * 2, np.uint8)
        fade = (self.R.uniform(0.3, 1.3) * self.R.uniform(0.4, 1, label.max() + 1))[label.clip(0)] * (label > 0)
        is_inside = cv2.erode(ids, window) == cv2.dilate(ids, window)
        inside = cv2.GaussianBlur(on_image(fade * is_inside), (0, 0), 0.7)
        clumps = cv2.resize(self.R.normal(0.9, 0.6, (size[1] // 3, size[0] // 3)), size, interpolation=cv2.INTER_CUBIC)
        weight = (on_image(fade) * self.R.uniform(0, 0.5) + inside * clumps.clip(0, 1.2)).clip(0, 1.1)

        density, background = -np.log(np.maximum(image, 1 / 255)), on_image(label == 0)
        around = (density * background).sum(axis=(1, 2), keepdims=True) / background.sum()
        faded = density + weight * (self.R.uniform(0.5, 1) * around - density)
        return {**data, "image": np.exp(-faded).clip(0, 1).astype(np.float32)}
