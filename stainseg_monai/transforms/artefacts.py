"""Augmentation with what real slides have and labelled sets lack."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from monai.transforms import RandomizableTransform

from stainseg_monai.transforms.layout import to_channels, to_picture

# Absorbance of red, green and blue by black, blue, green and red markers.
_INKS = np.array([[1.0, 1.0, 1.0], [1.2, 0.7, 0.15], [1.2, 0.45, 0.7], [0.1, 1.1, 0.9]])


class RandScannerd(RandomizableTransform):
    """Blur or sharpen `image`, add noise and compress it, each with probability `prob`."""

    def __init__(self, prob: float = 0.3) -> None:
        super().__init__(prob)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        rgb = to_picture(data["image"])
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
        return {**data, "image": to_channels(rgb)}


class RandHarshScannerd(RandomizableTransform):
    """Pale, strongly sharpened, and with hematoxylin nearly as red as eosin: nuclei then show by shape alone."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        self.randomize(None)
        if not self._do_transform:
            return dict(data)
        density = -np.log(np.maximum(data["image"], 1 / 255))
        one_hue = density[1] * np.array([self.R.uniform(0.15, 0.45), 1, self.R.uniform(0.45, 0.8)])[:, None, None]
        density = (density + self.R.uniform(0.2, 0.75) * (one_hue - density)) * self.R.uniform(0.5, 1.1)
        rgb = np.moveaxis(np.exp(-density), 0, -1).astype(np.float32, order="C")
        detail = rgb - cv2.GaussianBlur(rgb, (0, 0), self.R.uniform(0.8, 4))
        return {**data, "image": np.moveaxis(rgb + self.R.uniform(0.3, 2.2) * detail, -1, 0).clip(0, 0.97)}


class RandGlassd(RandomizableTransform):
    """Replace part of a crop with bare or ink-marked glass, labelled as background."""

    def __init__(self, prob: float = 0.04) -> None:
        super().__init__(prob)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        self.randomize(None)
        if not self._do_transform:
            return dict(data)
        size = data["image"].shape[1:]
        ink = (self._clouds(size, 4) + 0.4 * self._clouds(size, self.R.randint(8, 48))) * self.R.uniform(1, 6)
        ink = ink.clip(0, 1) * self.R.uniform(0, 2.5) * (1 + 0.2 * self._clouds(size, 32))
        hue = _INKS[self.R.randint(len(_INKS))] * self.R.uniform(0.8, 1.2, 3)
        glass = self.R.uniform(0.85, 1.0) * np.exp(-hue[:, None, None] * ink)

        covered = self._clouds(size, 2) > -0.5
        label = data["label"]
        covered_label = cv2.resize(covered.view(np.uint8), label.shape[::-1], interpolation=cv2.INTER_NEAREST)
        image = np.where(covered, glass.clip(0, 1), data["image"]).astype(np.float32)
        return {**data, "image": image, "label": np.where(covered_label, 0, label)}

    def _clouds(self, size: tuple[int, ...], detail: int) -> np.ndarray:
        return cv2.resize(self.R.normal(size=(detail, detail)), size[::-1], interpolation=cv2.INTER_CUBIC)
