"""Augmentation with what real slides have and labelled sets lack."""

from collections.abc import Hashable
from typing import Any

import cv2
import numpy as np
from monai.config import KeysCollection
from monai.utils import convert_to_dst_type

from stainseg_monai.transforms.augmentation import RandImaged, instance_ids
from stainseg_monai.transforms.layout import RGBImage, to_channels

# Absorbance of red, green and blue by black, blue, green and red markers.
_INKS = np.array([[1.0, 1.0, 1.0], [1.2, 0.7, 0.15], [1.2, 0.45, 0.7], [0.1, 1.1, 0.9]])


class RandScannerd(RandImaged):
    """Blur or sharpen an image, add noise to it and compress it, as scanners do.

    Args:
        keys: the RGB images to change, all in the same way.
        prob: the probability of each of those changes.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(self, keys: KeysCollection = "image", prob: float = 0.3, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, prob, allow_missing_keys)

    def _applies(self) -> bool:
        return True  # each change is drawn by itself

    def _changed(self, image: RGBImage, item: dict[Hashable, Any]) -> np.ndarray:
        rgb = image.picture
        if self.R.rand() < self.prob:
            rgb = cv2.GaussianBlur(rgb, (0, 0), self.R.uniform(0.3, 1.0))
        elif self.R.rand() < 2 * self.prob:
            amount = self.R.uniform(0.2, 1.5)
            rgb = cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (0, 0), self.R.uniform(0.7, 2.5)), -amount, 0)
        if self.R.rand() < self.prob:
            noise = self.R.normal(0, self.R.uniform(1, 6), (*rgb.shape[:2], 1))
            rgb = (rgb + noise).clip(0, 255).astype(np.uint8)
        if self.R.rand() < self.prob:
            encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, self.R.randint(50, 95)])[1]
            rgb = cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1]
        return to_channels(rgb)


class RandHarshScannerd(RandImaged):
    """Make an image pale and oversharpened, with hematoxylin nearly as red as eosin, so that only shape shows nuclei.

    Args:
        keys: the RGB images to change, all in the same way.
        prob: the probability of the change.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(self, keys: KeysCollection = "image", prob: float = 1.0, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, prob, allow_missing_keys)

    def _changed(self, image: RGBImage, item: dict[Hashable, Any]) -> np.ndarray:
        density = -np.log(np.maximum(image.channels, 1 / 255))
        one_hue = density[1] * np.array([self.R.uniform(0.15, 0.45), 1, self.R.uniform(0.45, 0.8)])[:, None, None]
        density = (density + self.R.uniform(0.2, 0.75) * (one_hue - density)) * self.R.uniform(0.5, 1.1)
        rgb = np.moveaxis(np.exp(-density), 0, -1).astype(np.float32, order="C")
        detail = rgb - cv2.GaussianBlur(rgb, (0, 0), self.R.uniform(0.8, 4))
        return np.moveaxis(rgb + self.R.uniform(0.3, 2.2) * detail, -1, 0).clip(0, 0.97)


class RandGlassd(RandImaged):
    """Replace part of an image with bare or ink-marked glass, and label that part as background.

    Args:
        keys: the RGB images to change, all in the same way.
        prob: the probability of the change.
        label_key: the instance ids, if the item has them. They may be finer than the image.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        prob: float = 0.04,
        label_key: str = "label",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, prob, allow_missing_keys)
        self.label_key = label_key

    def _changed(self, image: RGBImage, item: dict[Hashable, Any]) -> np.ndarray:
        size = image.values.shape[1:]
        ink = (self._clouds(size, 4) + 0.4 * self._clouds(size, self.R.randint(8, 48))) * self.R.uniform(1, 6)
        ink = ink.clip(0, 1) * self.R.uniform(0, 2.5) * (1 + 0.2 * self._clouds(size, 32))
        hue = _INKS[self.R.randint(len(_INKS))] * self.R.uniform(0.8, 1.2, 3)
        glass = self.R.uniform(0.85, 1.0) * np.exp(-hue[:, None, None] * ink)

        covered = self._clouds(size, 2) > -0.5
        if (label := item.get(self.label_key)) is not None:
            ids = instance_ids(label)
            hidden = cv2.resize(covered.view(np.uint8), ids.shape[::-1], interpolation=cv2.INTER_NEAREST)
            item[self.label_key] = convert_to_dst_type(np.where(hidden, 0, ids).reshape(label.shape), label)[0]
        return np.where(covered, glass.clip(0, 1), image.channels)

    def _clouds(self, size: tuple[int, ...], detail: int) -> np.ndarray:
        return cv2.resize(self.R.normal(size=(detail, detail)), size[::-1], interpolation=cv2.INTER_CUBIC)
