"""Load an image together with its pixel size."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import check_untiled_size
from stainseg_monai.io.sources import Source
from stainseg_monai.transforms.layout import RGBImage

# These say how to load an image, and only some items have them. Like None, they would stop a batch from collating.
_LOADING_KEYS = ("mpp", "scene", "box", "region", "columns")


class LoadImageRGBd(MapTransform):
    """Read any image that `stainseg run` reads, as a 3×H×W uint8 tensor, and settle its pixel size.

    Unlike `LoadImaged`, it keeps rows before columns, and applies the file's orientation and colour profile.
    An item may hold a `scene`, a `box` (left, top, right, bottom) to read, and an `mpp`, which wins over all others.
    It comes back with `mpp` as two numbers: the µm per pixel along x and along y.

    Args:
        keys: the paths of the images, or arrays.
        mpp: µm per pixel, in place of what the file records.
        default_mpp: µm per pixel, only for a file that records none.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        mpp: float | None = None,
        default_mpp: float | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.mpp, self.default_mpp = mpp, default_mpp

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = {key: value for key, value in data.items() if key not in _LOADING_KEYS and value is not None}
        source = Source(Path(), mpp=data.get("mpp") or self.mpp, default_mpp=self.default_mpp)
        for key in self.key_iterator(data):
            image = data[key] if isinstance(data[key], str | Path) else RGBImage.of(data[key]).picture
            with open_slide(image, data.get("scene") or 0) as slide:
                box = Box(*data.get("box", slide.bounds))
                check_untiled_size(slide.name, box.width, box.height)
                item["mpp"] = np.array(source.pixel_size(slide))
                item[key] = torch.tensor(slide.read(box)).permute(2, 0, 1)
        return item
