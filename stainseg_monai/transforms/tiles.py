"""A bundle's pre- and postprocessing: the steps that `Analyzer` takes, for one tile."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide, check_untiled_size
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.stain.tissue import tissue_and_ink
from stainseg_monai.transforms.layout import to_channels

_MAX_TYPICAL_NUCLEUS_UM2 = 600


class LoadTiled(Transform):
    """Read `image` (a path, or H×W×3 uint8) or a `box` of it, and any `label`, and settle `pixel_size`.

    An item's own `mpp` wins over this transform's, which wins over the file's.
    """

    def __init__(self, mpp: float | None = None) -> None:
        self.mpp = mpp

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        with open_slide(data["image"]) as slide:
            return self.read(slide, data)

    def read(self, slide: Slide, data: Mapping[str, Any]) -> dict[str, Any]:
        pixel_size = slide.pixel_size(data.get("mpp") or self.mpp)
        box = Box(*data.get("box", slide.bounds))
        check_untiled_size(slide.name, box.width, box.height)
        item = {**data, "image": slide.read(box), "pixel_size": pixel_size}
        if box != slide.bounds:
            item["image"] = item["image"].copy()  # or it would keep the whole image in memory
        if isinstance(data.get("label"), str | Path):
            item["label"] = read_labels(data["label"], item["image"], box, slide)
            if not data.get("model_labelled"):  # one odd patch must not stop a run
                _check_sizes(data["label"], item["label"], pixel_size)
        return item


def _check_sizes(path: str | Path, labels: np.ndarray, pixel_size: PixelSize) -> None:
    areas = np.bincount(labels[labels > 0])
    if len(areas) and (typical := np.median(areas[areas > 0]) * pixel_size.area) > _MAX_TYPICAL_NUCLEUS_UM2:
        raise StainsegError(
            f"{path}: its objects are typically {typical:.0f} µm², too large for nuclei; give one outline or id "
            "a nucleus, not regions or classes, and check the pixel size"
        )


class ToModelGridd(Transform):
    """Resample a loaded `image` to the network's spacing, and note under `placement` how to get back."""

    def __init__(self, model_mpp: float) -> None:
        self.model_mpp = model_mpp

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        height, width = data["image"].shape[:2]
        grid = ModelGrid.over(data["pixel_size"], self.model_mpp)
        rgb = grid.to_model(data["image"])
        tissue, ink = tissue_and_ink(rgb)
        placement = {
            "tissue": tissue,
            "is_inked": ink.at,
            "grid": grid,
            "pixel_size": data["pixel_size"],
            "window": Box(0, 0, width, height),
        }
        return {**data, "image": torch.from_numpy(to_channels(rgb)), "placement": placement}


class DecodeNucleid(Transform):
    """Turn the C×H×W maps in `pred` into 1×H×W instance ids at the size of the loaded image."""

    def __init__(self, thresholds: Mapping[str, Any]) -> None:
        self.decoder = Decoder(**thresholds)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        maps = torch.as_tensor(data["pred"]).detach().float().cpu().contiguous().numpy()
        nuclei = self.decoder(maps, **data["placement"])
        return {**data, "pred": torch.from_numpy(nuclei.labels(data["placement"]["window"]))[None]}
