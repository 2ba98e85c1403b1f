"""Paint made-up nuclei into labelled crops, so that a few fields show more kinds of nuclei than they hold."""

from collections.abc import Hashable
from typing import Any

import cv2
import numpy as np
from monai.config import KeysCollection
from monai.utils import convert_to_dst_type

from stainseg_monai.transforms.augmentation import RandImaged, instance_ids
from stainseg_monai.transforms.layout import RGBImage

_RADII_PX = (4.0, 10.5)  # in the image's pixels; from lymphocytes to large tumour nuclei at 0.5 µm/px
_MAX_TRIES = 70
_MIN_PIXELS = 50  # of nuclei and of background, to take their colours from
_ANGLES = np.linspace(0, 2 * np.pi, 20, endpoint=False)


class RandNucleid(RandImaged):
    """Paint a cluster of like nuclei into a crop, on a bed of cytoplasm, and add them to its labels.

    A cluster's nuclei are small or large, round or long, solid or vesicular, and apart or overlapping. Their colours
    come from the crop's own nuclei and background, so a crop without both is left as it is. Nuclei that the cluster
    touches are painted over. The sizes suit images at about 0.5 µm/px.

    Args:
        keys: the name of the RGB image.
        prob: the probability of the change.
        label_key: the instance ids. They may be finer than the image.
        types_key: the map of types, if the item has one. Painted nuclei get no type.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        prob: float = 1.0,
        label_key: str = "label",
        types_key: str = "types",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, prob, allow_missing_keys)
        self.label_key, self.types_key = label_key, types_key

    def _changed(self, image: RGBImage, item: dict[Hashable, Any]) -> np.ndarray:
        label, shape = instance_ids(item[self.label_key]), image.values.shape[1:]
        density = -np.log(np.maximum(image.channels, 1 / 255))
        zones = [_coverage(zone, shape) > 0.5 for zone in (label > 0, label == 0)]
        if min(zone.sum() for zone in zones) < _MIN_PIXELS:
            return image.channels
        nuclear, tissue = (density[:, zone].mean(axis=1)[:, None, None] for zone in zones)

        radius = np.exp(self.R.uniform(*np.log(_RADII_PX)))
        fineness = len(label) / shape[0]
        painted = self._cluster(label.shape, radius * fineness)
        is_new = painted > 0
        is_touched = np.zeros(label.max() + 1, bool)
        is_touched[label[is_new & (label > 0)]] = True
        is_gone = is_touched[label.clip(0)]

        bed = _grown(is_new, self.R.uniform(0.5, 6) * fineness) | _grown(is_gone, fineness)
        bed &= (label <= 0) | is_gone
        grain = self.R.uniform(0.05, 0.3) * self._noise(shape, self.R.uniform(1.5, 4)) + 0.15 * self._noise(shape, 10)
        cytoplasm = tissue * np.float32(self.R.uniform(0.3, 1.15))
        density += _coverage(bed, shape, 0.7) * (cytoplasm * (1 + grain).clip(0) - density)

        palest = nuclear * (cytoplasm.sum() / (nuclear.sum() + 1e-3) * self.R.uniform(0.7, 1.1))
        darkest = np.maximum(nuclear, cytoplasm + 0.3 * nuclear)
        inside = (palest + self._chromatin(painted, shape, radius) * (darkest - palest)).clip(0.02)
        density += _coverage(is_new, shape, self.R.uniform(0.3, 0.7)) * (inside - density)

        self._replace(item, self.label_key, np.where(is_new, painted + label.max(), label * ~is_gone))
        if self.types_key in item:
            self._replace(item, self.types_key, instance_ids(item[self.types_key]) * ~(is_new | is_gone))
        return np.exp(-density)

    @staticmethod
    def _replace(item: dict[Hashable, Any], key: str, plane: np.ndarray) -> None:
        item[key] = convert_to_dst_type(plane.reshape(item[key].shape), item[key])[0]

    def _cluster(self, shape: tuple[int, ...], radius: float) -> np.ndarray:
        """The ids of slightly uneven ellipses. Long ones lie side by side. Places are complex numbers, x + iy."""
        is_long = self.R.rand() < 0.25
        elongation = 1 + (self.R.uniform(0.6, 2.5) if is_long else self.R.uniform(0, 0.5))
        direction, extent = self.R.uniform(0, np.pi), self.R.uniform(0.2, 0.55) * max(shape)
        tries = int(min(_MAX_TRIES, 3 * (extent / radius) ** 2 + 2))
        places = (self.R.uniform(0, shape[::-1]) + self.R.uniform(-extent, extent, (tries, 2))) @ np.array([1, 1j])
        radii = radius * np.exp(self.R.normal(0, 0.16, tries)) / elongation**0.25

        as_circles = _stretched(places * np.exp(-1j * direction), 1 / elongation)
        clashes = np.abs(as_circles[:, None] - as_circles) < self.R.uniform(0.85, 1.3) * (radii[:, None] + radii)
        kept: list[int] = []
        for index in range(tries):
            if not clashes[index, kept].any():
                kept.append(index)

        column = len(kept), 1
        unevenness = sum(
            self.R.uniform(0, depth, column) * np.cos(lobes * _ANGLES + self.R.uniform(0, 2 * np.pi, column))
            for lobes, depth in ((3, 0.08), (4, 0.04))
        )
        outlines = _stretched(np.exp(1j * _ANGLES), elongation * np.exp(self.R.normal(0, 0.2, column)))
        turns = np.exp(1j * self.R.normal(direction, 0.25 if is_long else 1.5, column))
        outlines = places[kept, None] + radii[kept, None] * (1 + unevenness) * outlines * turns
        ids = np.zeros(shape, np.int32)
        for number, outline in enumerate(np.stack([outlines.real, outlines.imag], axis=2).astype(np.int32), start=1):
            cv2.fillPoly(ids, [outline], number)
        return ids

    def _chromatin(self, ids: np.ndarray, shape: tuple[int, ...], radius: float) -> np.ndarray:
        """How dark each of the image's pixels is if it lies in a nucleus: from 0, as cytoplasm, to about 1."""
        is_vesicular = self.R.rand() < np.interp(radius, (4, 8), (0.25, 0.8))
        fill = self.R.uniform(0, 0.7) if is_vesicular else self.R.uniform(0.8, 1.5)
        fills = self.R.normal(fill, 0.13, ids.max() + 1).astype(np.float32)
        rims = np.maximum(1.2 - fills, 0.2) * (self.R.uniform(0.4, 1) * (1 if is_vesicular else 0.2 * self.R.rand()))

        plane, window = ids.astype(np.float32), np.ones((3, 3), np.uint8)
        is_inner = (cv2.erode(plane, window) == cv2.dilate(plane, window)) & (ids > 0)
        depth = cv2.distanceTransform(is_inner.view(np.uint8), cv2.DIST_L2, 3) * (shape[0] / len(ids))
        darkness = _coverage(fills[ids] + rims[ids] * np.exp(-np.square(depth / self.R.uniform(0.75, 1.75))), shape)

        nucleoli = (self._noise(shape, self.R.uniform(2, 4)) - self.R.uniform(1, 1.8)).clip(0, 0.5)
        darkness += nucleoli * (self.R.uniform(0.2, 1.8) * (1 if is_vesicular else 0.3))
        darkness += self.R.uniform(0.05, 0.28) * self._noise(shape, self.R.uniform(1.2, 2.5))
        return cv2.GaussianBlur(darkness + 0.1 * self._noise(shape, 5), (0, 0), 0.45)

    def _noise(self, shape: tuple[int, ...], grain_px: float) -> np.ndarray:
        coarse = self.R.normal(size=[max(2, int(side / grain_px)) for side in shape]).astype(np.float32)
        return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _stretched(points: np.ndarray, elongation: float | np.ndarray) -> np.ndarray:
    """Complex points, stretched along x and shrunk along y so that areas stay."""
    return points.real * elongation**0.5 + 1j * points.imag / elongation**0.5


def _grown(mask: np.ndarray, pixels: float) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) <= pixels


def _coverage(plane: np.ndarray, shape: tuple[int, ...], blur_px: float = 0.0) -> np.ndarray:
    """The mean of a plane on the labels' grid within each of the image's pixels."""
    means = cv2.resize(plane.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(means, (0, 0), blur_px) if blur_px else means
