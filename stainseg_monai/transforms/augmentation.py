"""What the random dictionary transforms share."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform

from stainseg_monai.transforms.layout import RGBImage, to_array


class RandImaged(RandomizableTransform, MapTransform):
    """Changes the images under `keys` by one random draw, and returns each in the layout and range that it came in."""

    def __init__(self, keys: KeysCollection, prob: float, allow_missing_keys: bool) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        RandomizableTransform.__init__(self, prob)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        if self._applies():
            state = self.R.get_state() if len(self.keys) > 1 else None
            for key in self.key_iterator(data):
                if state:
                    self.R.set_state(state)
                image = RGBImage.of(data[key])
                item[key] = image.replaced(self._changed(image, item))
        return item

    def _applies(self) -> bool:
        self.randomize(None)
        return self._do_transform

    @abstractmethod
    def _changed(self, image: RGBImage, item: dict[Hashable, Any]) -> np.ndarray:
        """The new 3×H×W colours, from 0 to 1. It may change other keys of `item`."""


def instance_ids(label: Any) -> np.ndarray:
    """H×W integer ids from an H×W or 1×H×W label, which `LoadImaged` gives as floats."""
    return to_array(label).reshape(label.shape[-2:]).astype(np.int32, copy=False)
