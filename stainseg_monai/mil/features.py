"""ResNet-18 features of a bag's patches under a normalizer, cached for each slide."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.normalized_patches import normalized_patches
from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import checksum
from stainseg_monai.io.sources import Source
from stainseg_monai.mil.bags import Bag, images_of
from stainseg_monai.networks.imagenet import imagenet_resnet18
from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.stain.methods import METHOD_NAMES
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.training.data.fingerprints import digest_of, source_digest

_CACHE_FORMAT = 2
_STORED_WEIGHTS = "models/resnet18.safetensors"
_BATCH, _FEATURES = 32, 512


def centre_spacing(bags: Sequence[Bag]) -> float:
    """The images' typical µm per pixel, but no finer than 20×."""
    sizes = []
    for source in (images_of(bag.parts[0])[0] for bag in bags[:16]):
        with source.open() as slide:
            sizes.append(source.pixel_size(slide).mean)
    return round(max(0.5, float(np.median(sizes or [0]))), 4)


def centre_stain(bags: Sequence[Bag], otherwise: Path) -> Reference:
    """The stain of these bags' images or, without any, the saved one at `otherwise`."""
    images = list(dict.fromkeys(part.image for bag in bags for part in bag.parts))
    return Reference.open(images or otherwise)


class BagFeatures:
    """Computes ResNet-18's features of patches, and caches them for each image and normalizer.

    Args:
        patches: the ResNet's `weights`, and the `mpp`, the `side_px` and the `most` patches of one image.
        cache_dir: where the features are kept.
        reference: the stain that the classical normalizers map to.
        device: where the ResNet runs.
        bundle_root: the folder that a relative path of `weights` starts from.
    """

    def __init__(
        self,
        patches: Mapping[str, Any],
        cache_dir: str | Path,
        reference: Reference,
        device: torch.device,
        bundle_root: str | Path = ".",
    ) -> None:
        self._patches, self._cache_dir, self._reference, self._device = (
            dict(patches),
            Path(cache_dir),
            reference,
            device,
        )
        self._file = Path(bundle_root) / patches["weights"] if patches["weights"].endswith(".safetensors") else None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """`patches`, with a file of weights known by its content."""
        return {**self._patches, "weights": checksum(self._file)} if self._file else self._patches

    @property
    def stored_patches(self) -> dict[str, Any]:
        """`patches` for a trained bundle. It holds a copy of a file of weights, and never that file's path."""
        return {**self._patches, "weights": _STORED_WEIGHTS} if self._file else self._patches

    @property
    def stored_files(self) -> dict[str, bytes]:
        return {_STORED_WEIGHTS: self._file.read_bytes()} if self._file else {}

    def under(self, normalizer: str | Path) -> "NormalizedFeatures":
        """The features of images that `normalizer`, any that `stainseg run` takes, has been applied to."""
        analyzer = Analyzer(normalizer=normalizer, device=str(self._device))
        if analyzer.normalizer.name in METHOD_NAMES:
            analyzer = Analyzer(normalizer=normalizer, reference=self._reference, device=str(self._device))
        return NormalizedFeatures(self, analyzer)

    def of_part(self, analyzer: Analyzer, part: Source) -> np.ndarray:
        images = images_of(part)
        pixels = [source_digest(image) for image in images]
        key = digest_of([_CACHE_FORMAT, pixels, part.mpp, part.default_mpp, self.identity, analyzer.normalizer.id])
        cached = self._cache_dir / f"{key}.npy"
        if not cached.exists():
            stored = io.BytesIO()
            np.save(stored, self._embedded(self._pictures(analyzer, images)))
            write_bytes(cached, stored.getvalue())
        return np.load(cached)

    def _pictures(self, analyzer: Analyzer, images: list[Source]) -> Iterator[np.ndarray]:
        """A folder's patches come from one slide, so they share one fit of the stain."""
        sample = ColourSample.of_images([source.image for source in images]) if len(images) > 1 else None
        spacing, side = self._patches["mpp"], self._patches["side_px"]
        pairs = (
            pair
            for source in images
            for pair in normalized_patches(analyzer, source, None, side * spacing, self._patches["most"], sample)
        )
        for _, rgb, pixel_size in islice(pairs, self._patches["most"]):
            # Sides in steps of 16, so that a slide's patches, which differ by a pixel, stack.
            size = [
                max(32, 16 * round(n * px / spacing / 16)) for n, px in zip(rgb.shape[1::-1], pixel_size, strict=True)
            ]
            yield cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)

    def _embedded(self, pictures: Iterator[np.ndarray]) -> np.ndarray:
        rows = [np.zeros((0, _FEATURES), np.float16)]
        for _, alike in groupby(pictures, key=np.shape):
            while batch := list(islice(alike, _BATCH)):
                batch_images = torch.from_numpy(np.stack(batch)).to(self._device).permute(0, 3, 1, 2) / 255
                with torch.no_grad(), mixed_precision(self._device):
                    rows.append(self._resnet(batch_images).half().cpu().numpy())
        return np.concatenate(rows)

    @cached_property
    def _resnet(self) -> torch.nn.Module:
        return imagenet_resnet18(str(self._file or self._patches["weights"])).to(
            self._device, memory_format=torch.channels_last
        )  # type: ignore[call-overload]


class NormalizedFeatures:
    """A bag's N×512 features under one normalizer."""

    def __init__(self, features: BagFeatures, analyzer: Analyzer) -> None:
        self._features, self._analyzer = features, analyzer
        self._parts: dict[Source, np.ndarray] = {}

    def __call__(self, bag: Bag) -> np.ndarray:
        for part in bag.parts:
            if part not in self._parts:
                self._parts[part] = self._features.of_part(self._analyzer, part)
        rows = [self._parts[part] for part in bag.parts]
        if not any(map(len, rows)):
            raise StainsegError(f"{bag.name}: no tissue was found; leave it out of the manifest")
        return rows[0] if len(rows) == 1 else np.concatenate(rows)
