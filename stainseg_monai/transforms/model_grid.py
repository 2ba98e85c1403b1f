"""The steps before and after a network: an image to the network's grid, and its maps to nuclei."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch.utils.data._utils.collate import default_collate_fn_map

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.core.model_spec import type_channels
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.nuclei.decoder import Decoder, Placement
from stainseg_monai.nuclei.targets import NUCLEI_CHANNEL_NAMES
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.standardization import fit_standardization
from stainseg_monai.stain.survey import survey_cells
from stainseg_monai.transforms.layout import RGBImage, to_array

# An item with this key is one tile of a slide that `Analyzer` streams. The key holds the slide's standardization.
STREAMED = "slide_standardization"
# With this key set, `DecodeNucleid` leaves the maps in place, as only the outlines are wanted.
OUTLINES_ONLY = "outlines_only"


class _InBatch(str):
    """Carries a placement through a batch. Of all objects, MONAI's `decollate_batch` leaves only strings whole."""

    placement: Placement

    @classmethod
    def collate(cls, placements: Sequence[Placement], **_: Any) -> list["_InBatch"]:
        carriers = [cls(placement.window) for placement in placements]
        for carrier, placement in zip(carriers, placements, strict=True):
            carrier.placement = placement
        return carriers


default_collate_fn_map[Placement] = _InBatch.collate


class ToModelGridd(MapTransform):
    """Resample an RGB image to the network's pixel size, as a 3×H×W float32 tensor from 0 to 1.

    Its far edges are mirrored to fill the network's stride. The item gains a `placement`, with which `DecodeNucleid`
    finds the way back to the image. A tile that `Analyzer` streams is at that pixel size already.

    Args:
        keys: the images, which must be of one size.
        model_mpp: the µm per pixel at which the network works.
        mpp: the image's µm per pixel, if neither the item nor the image's metadata has an `mpp`.
        stride_px: the result's height and width are multiples of this.
        standardization: the model's, from its metadata. It is fitted to the image, or to a streamed tile's slide.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        model_mpp: float = 0.5,
        mpp: float | None = None,
        stride_px: int = CELL,
        standardization: str | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.model_mpp, self.mpp, self.stride_px, self.standardization = model_mpp, mpp, stride_px, standardization

    def __call__(self, data: Mapping[Any, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(data):
            rgb, standardize = RGBImage.of(data[key]).picture, data.get(STREAMED)
            if standardize is None:
                rgb, item["placement"], standardize = self._resampled(rgb, self._pixel_size(data, key))
            rgb = standardize(rgb)
            below, beside = (-side % self.stride_px for side in rgb.shape[:2])
            if below or beside:
                rgb = cv2.copyMakeBorder(rgb, 0, below, 0, beside, cv2.BORDER_REFLECT)
            # The channels stay last in memory, which spares a pass over the pixels here and another in the runtime.
            item[key] = torch.from_numpy(np.divide(rgb, np.float32(255), order="C")).permute(2, 0, 1)
            if isinstance(data[key], MetaTensor):
                item[key] = MetaTensor(item[key]).copy_meta_from(data[key])
        return item

    def _resampled(self, rgb: np.ndarray, pixel_size: PixelSize) -> tuple[np.ndarray, Placement, Callable]:
        slide, grid = ArraySlide(rgb), ModelGrid.over(pixel_size, self.model_mpp)
        model_rgb, sample = grid.to_model(slide.read(slide.bounds)), ColourSample.of(slide)
        survey = survey_cells(model_rgb, sample, pixel_size)
        placement = Placement(grid, pixel_size, slide.bounds, survey.tissue, None, survey.rejects)
        return model_rgb, placement, fit_standardization(self.standardization, sample)

    def _pixel_size(self, data: Mapping[Hashable, Any], key: Hashable) -> PixelSize:
        stated = (data.get("pixel_size"), data.get("mpp"), getattr(data[key], "meta", {}).get("mpp"), self.mpp)
        mpp: Any = next((size for size in stated if size is not None), None)
        if mpp is None:
            raise StainsegError(f"{key}: its pixel size is unknown; give `mpp`, about 0.25 at 40× and 0.5 at 20×")
        return PixelSize.stated(PixelSize(*map(float, mpp)) if np.ndim(mpp) else mpp)


class DecodeNucleid(MapTransform):
    """Turn a network's C×H×W maps into 1×H×W int32 instance ids, at the size of the image before `ToModelGridd`.

    The item gains `nuclei`, which holds their outlines and attributes, such as `confidence` and `type`.

    Args:
        keys: the maps.
        thresholds: any of `foreground`, `centre`, `seed_radius_px`, `reach_px` and `min_area_um2`.
        channels: the names of the network's channels. Those that start with `type:` give each nucleus a type.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "pred",
        thresholds: Mapping[str, Any] | None = None,
        channels: Sequence[str] = NUCLEI_CHANNEL_NAMES,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.thresholds, self.channels = dict(thresholds or {}), tuple(channels)
        try:
            self.decoder = Decoder(**self.thresholds, type_channels=type_channels(self.channels))
        except TypeError as error:
            raise StainsegError(f"thresholds: {error}; the names are in the bundle's metadata.json") from error

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        placement = data["placement"]
        placement = placement.placement if isinstance(placement, _InBatch) else placement
        item = {**data, "placement": placement}
        for key in self.key_iterator(data):
            item["nuclei"] = self.decoder.decode(maps_of(data[key], placement), placement)
            if not data.get(OUTLINES_ONLY):
                item[key] = torch.from_numpy(item["nuclei"].labels(placement.window))[None]
        return item


def maps_of(pred: Any, placement: Placement) -> np.ndarray:
    """A network's output as contiguous float32, without what `ToModelGridd` added to fill its stride."""
    rows, columns = (cells * CELL for cells in placement.tissue.shape)
    if pred.ndim != 3 or pred.shape[1] < rows or pred.shape[2] < columns:
        raise StainsegError(
            f"the network gave the shape {tuple(pred.shape)} for an input of {rows}×{columns} pixels; "
            "it must give C×H×W maps of its input's size"
        )
    return np.ascontiguousarray(to_array(pred)[:, :rows, :columns], np.float32)


class NucleiToClassesd(MapTransform):
    """Replace the instance ids from `DecodeNucleid` with a uint8 mask of classes, for MONAI Label and MONAI Deploy.

    Background is 0, and a line of it parts nuclei that touch. A nucleus has the number of its type's channel, under
    which those applications look up its name in the metadata. Without types, it has 1.

    Args:
        keys: the 1×H×W instance ids.
        channels: the names of the network's channels.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    def __init__(
        self,
        keys: KeysCollection = "pred",
        channels: Sequence[str] = NUCLEI_CHANNEL_NAMES,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.classes = np.array(type_channels(list(channels)), np.uint8)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item, nuclei = dict(data), data["nuclei"]
        class_by_id = np.zeros(len(nuclei) + 1, np.uint8)
        class_by_id[1:] = self.classes[nuclei["type"]] if len(self.classes) else 1
        for key in self.key_iterator(data):
            ids = to_array(data[key])[0]
            beside_another = cv2.dilate(ids.astype(np.float32), np.ones((3, 3), np.uint8)) > ids
            mask = torch.from_numpy(np.where(beside_another, 0, class_by_id[ids]))
            # Only Label's requests have an `image_path`. Its writer takes columns before rows, and no channel.
            item[key] = mask.T if "image_path" in data else mask[None]
        return item
