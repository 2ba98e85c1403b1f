"""Stain normalization as a MONAI transform."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform
from monai.utils import TransformBackends, convert_to_dst_type

from stainseg_monai.analysis.normalizers import FixedNormalizer, open_normalizer
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.methods import DEFAULT_METHOD
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.transforms.layout import has_channels_last, to_array, white_level


class NormalizeStain(Transform):
    """Take an H&E image, or each image of a batch, to the reference's stain.

    Images are RGB or RGBA arrays or tensors, with channels first or last, from 0 to 1 or from 0 to 255. The result has
    the same layout, range, type, device and metadata, and 256 levels. Each image is fitted alone until `fit` is called.
    Fitting runs on the CPU, so it is safe in a DataLoader's workers; a shared fit is applied on the tensor's device.

    Args:
        normalizer: `guided`, `macenko`, `vahadane`, `reinhard`, a `.cube` file, or a bundle that restains.
        reference: an image, slide, folder or array whose stain to match; by default the standard stain.
        mpp: the images' µm per pixel. The classical methods run no network, and do not need it.
        model: the model that finds the nuclei for `guided`.

    Example:
        >>> normalize = NormalizeStain(mpp=0.25).fit("slide.svs")
        >>> batch = normalize(tiles_of_that_slide)
    """

    backend = [TransformBackends.TORCH, TransformBackends.NUMPY]  # noqa: RUF012

    def __init__(
        self, normalizer: Any = DEFAULT_METHOD, reference: Any = None, mpp: float | None = None, model: Any = None
    ) -> None:
        if isinstance(reference, np.ndarray | torch.Tensor):
            reference = _Images(reference).pictures()[0]
        options = Options(model=model, normalizer=normalizer, reference=reference, device="cpu", workers=1)
        self._normalizer = self._unfitted = open_normalizer(options)
        self._pixel_size = None if mpp is None else PixelSize.stated(mpp)
        self._tables: dict[torch.device, torch.Tensor] = {}
        if self._normalizer.models and mpp is None:
            raise StainsegError(
                f"the normalizer {self._normalizer.name!r} needs the pixel size; give mpp (about 0.25 at 40×, 0.5 at "
                "20×), or use macenko, vahadane or reinhard"
            )

    def fit(self, images: Any) -> Self:
        """Fit once, for all later calls, to an image, a batch, a slide's file, a folder, or a list of these."""
        self._normalizer = self._unfitted.fitted_to(list(_each_image(images)), self._pixel_size)
        self._tables = {}
        return self

    @property
    def colour_map(self) -> ColourMap | None:
        """The shared fit, if there is one. Save its `to_cube()` as a `.cube` file to name it as `normalizer` later."""
        return self._normalizer.colour_map if isinstance(self._normalizer, FixedNormalizer) else None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tables": {}}

    def __call__(self, img: Any) -> Any:
        images = _Images(img)
        if isinstance(img, torch.Tensor) and img.device.type != "cpu" and self.colour_map:
            if img.device not in self._tables:
                self._tables[img.device] = torch.from_numpy(self.colour_map.even_levels()).to(img.device)
            return images.looked_up(self._tables[img.device])
        return images.replaced([self._normalized(rgb) for rgb in images.pictures()])

    def _normalized(self, rgb: np.ndarray) -> np.ndarray:
        if colour_map := self.colour_map:
            return colour_map(rgb)
        slide = ArraySlide(rgb)
        return self._normalizer.fit(slide, ColourSample.of(slide), self._pixel_size).read_whole()


class NormalizeStaind(MapTransform):
    """`NormalizeStain` for dictionaries.

    Args:
        keys: the images to normalize.
        normalizer, reference, mpp, model: as for `NormalizeStain`.
        allow_missing_keys: whether to pass over keys that an item lacks.
    """

    backend = NormalizeStain.backend

    def __init__(
        self,
        keys: KeysCollection,
        normalizer: Any = DEFAULT_METHOD,
        reference: Any = None,
        mpp: float | None = None,
        model: Any = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.normalize = NormalizeStain(normalizer, reference, mpp, model)

    def fit(self, images: Any) -> Self:
        """See `NormalizeStain.fit`."""
        self.normalize.fit(images)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.normalize(data[key]) for key in self.key_iterator(data)}}


def _each_image(images: Any) -> Iterable[Path | np.ndarray]:
    for item in images if isinstance(images, list | tuple) else [images]:
        if isinstance(item, str | Path):
            yield from (source.image for source in list_images(item))
        else:
            yield from _Images(item).pictures()


class _Images:
    """One image or a batch, as it was given, and the ways to get at its colours and to replace them."""

    def __init__(self, given: Any) -> None:
        self._given = given if isinstance(given, torch.Tensor) else np.asarray(given)
        self._plain: Any = given.detach().as_subclass(torch.Tensor) if isinstance(given, torch.Tensor) else self._given
        shape = tuple(self._plain.shape)
        one = self._plain[0] if len(shape) == 4 and shape[0] else self._plain
        self._axis = -1 if has_channels_last(one) else -3
        if one.ndim != 3 or shape[self._axis] not in (3, 4) or 0 in shape:
            raise StainsegError(f"an image has the shape {shape}; give RGB as 3×H×W or H×W×3, or a batch of those")
        self._white = 255 if self._plain.dtype.itemsize == 1 else white_level(self._plain.max())

    def pictures(self) -> list[np.ndarray]:
        """Each image as H×W×3 uint8."""
        values = to_array(self._plain)
        images = values.reshape(-1, *values.shape[-3:])
        if images.dtype != np.uint8:
            flat = images.astype(np.float32, copy=False).reshape(-1, values.shape[-1])
            images = cv2.addWeighted(flat, 255 / self._white, flat, 0, 0, dtype=cv2.CV_8U).reshape(images.shape)
        return [image[..., :3] if self._axis == -1 else cv2.merge(list(image[:3])) for image in images]

    def replaced(self, pictures: list[np.ndarray]) -> Any:
        values = np.stack(pictures if self._axis == -1 else [cv2.split(picture) for picture in pictures])
        if self._white == 1:
            values = np.divide(values, 255, dtype=np.float32)
        values = values if self._plain.ndim == 4 else values[0]
        if self._plain.shape[self._axis] == 4:
            values = np.concatenate([values, to_array(self._plain).take([3], self._axis)], self._axis)
        if isinstance(self._given, np.ndarray):
            return values.astype(self._given.dtype, copy=False)
        return self._as_given(torch.from_numpy(values))

    def looked_up(self, table: torch.Tensor) -> torch.Tensor:
        """What a `ColourMap` gives, from its `even_levels` and without leaving the tensor's device."""
        given = self._plain.movedim(self._axis, -1)
        levels = (given[..., :3].float() * (255 / self._white)).round().clamp(0, 255).int()
        red, green, blue = (levels >> 1).unbind(-1)
        mapped = (table[blue, green, red] + (levels & 1)).clamp(max=255) / (255 / self._white)
        return self._as_given(torch.cat([mapped, given[..., 3:]], -1).movedim(-1, self._axis).contiguous())

    def _as_given(self, values: torch.Tensor) -> Any:
        values = values.to(self._plain.device, self._plain.dtype)
        return values if type(self._given) is torch.Tensor else convert_to_dst_type(values, self._given)[0]
