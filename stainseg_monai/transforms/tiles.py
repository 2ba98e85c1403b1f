"""A bundle's pre- and postprocessing: the steps that `Analyzer` takes, for one tile."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Transform

from stainseg_monai.io.geometry import Box
from stainseg_monai.io.images import open_slide
from stainseg_monai.io.labels import read_labels
from stainseg_monai.io.slide import check_untiled_size
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.nuclei.grid import ModelGrid
from stainseg_monai.stain.tissue import has_tissue, tissue_share
from stainseg_monai.transforms.layout import to_channels


class LoadTiled(Transform):
    """Read `image` (a path, or H×W×3 uint8) and any `label`, and settle `pixel_size`.

    An item's own `mpp` wins over this transform's, which wins over the file's.
    """

    def __init__(self, mpp: float | None = None) -> None:
        self.mpp = mpp

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        with open_slide(data["image"]) as slide:
            pixel_size = slide.pixel_size(data.get("mpp") or self.mpp)
            check_untiled_size(slide.name, slide.bounds.width, slide.bounds.height)
            item = {**data, "image": slide.read(slide.bounds), "pixel_size": pixel_size}
        if isinstance(data.get("label"), str | Path):
            item["label"] = read_labels(data["label"], item["image"])
        return item


class ToModelGridd(Transform):
    """Resample a loaded `image` to the network's spacing, and note under `placement` how to get back."""

    def __init__(self, model_mpp: float) -> None:
        self.model_mpp = model_mpp

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        height, width = data["image"].shape[:2]
        grid = ModelGrid.over(data["pixel_size"], self.model_mpp)
        rgb = grid.to_model(data["image"])
        placement = {
            "tissue": has_tissue(tissue_share(rgb)),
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
