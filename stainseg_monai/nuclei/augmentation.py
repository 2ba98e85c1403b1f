"""Test-time augmentation: run a network on turned and flipped views of an image, and turn its maps back."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.nuclei.targets import OFFSET_X, OFFSET_Y


class View(NamedTuple):
    """One of the eight ways to turn and flip an image: it is transposed first, and then flipped."""

    transposed: bool = False
    flipped_y: bool = False
    flipped_x: bool = False

    def of(self, image: np.ndarray) -> np.ndarray:
        """This view of an H×W×C image, as a contiguous array."""
        image = cv2.transpose(image) if self.transposed else image
        if self.flipped_y or self.flipped_x:
            image = cv2.flip(image, -1 if self.flipped_y and self.flipped_x else int(self.flipped_x))
        return image

    def undo(self, maps: np.ndarray) -> np.ndarray:
        """Turn the C×H×W maps of this view back, along with the direction of their offsets. It changes `maps`."""
        if self.flipped_y:
            maps = maps[:, ::-1]
            maps[OFFSET_Y] *= -1
        if self.flipped_x:
            maps = maps[:, :, ::-1]
            maps[OFFSET_X] *= -1
        if self.transposed:
            maps = maps.transpose(0, 2, 1)
            maps[[OFFSET_X, OFFSET_Y]] = maps[[OFFSET_Y, OFFSET_X]]
        return maps


ALL_VIEWS = tuple(View(*flags) for flags in product((False, True), repeat=3))
FLIPS = ALL_VIEWS[:4]


def mean_over_views(
    predict: Callable[[np.ndarray], np.ndarray], image: np.ndarray, views: Sequence[View] = ALL_VIEWS
) -> np.ndarray:
    """The mean of the C×H×W maps that `predict` gives for `views` of an H×W×C image."""
    first, *others = views
    total = np.ascontiguousarray(first.undo(predict(first.of(image))))
    for view in others:
        total += view.undo(predict(view.of(image)))
    return total / len(views) if others else total
