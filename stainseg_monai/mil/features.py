"""ResNet-18 features of a bag's patches under a normalizer, cached for each slide."""

import hashlib
import io
import json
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
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.manifest import Entry
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.mil.bags import Bag
from stainseg_monai.networks.imagenet import imagenet_resnet18
from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.stain.methods import METHODS
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample

_CACHE_FORMAT = 1
_BATCH, _FEATURES = 32, 512


def centre_spacing(bags: Sequence[Bag], mpp: float | None) -> float:
    """The images' typical pixel size, but no finer than 20×."""
    sizes = []
    for part in (bag.parts[0] for bag in bags[:16]):
        with open_slide(list_images(part.image)[0].image) as slide:
            sizes.append(slide.pixel_size(part.mpp or mpp).mean)
    return round(max(0.5, float(np.median(sizes or [0]))), 4)


def centre_stain(bags: Sequence[Bag], otherwise: Path) -> Reference:
    images = list(dict.fromkeys(part.image for bag in bags for part in bag.parts))
    return Reference.open(images or otherwise)


class BagFeatures:
    """`patches` has the `weights`, `mpp`, `side_px` and `most` patches of one image, as a bundle's metadata does."""

    def __init__(
        self,
        patches: Mapping[str, Any],
        cache_dir: str | Path,
        reference: Reference,
        device: torch.device,
        mpp: float | None = None,
    ) -> None:
        self._patches, self._cache_dir, self._reference = dict(patches), Path(cache_dir), reference
        self._device, self._mpp = device, mpp

    def under(self, normalizer: str | Path) -> "NormalizedFeatures":
        analyzer = Analyzer(normalizer=normalizer, device=str(self._device))
        if analyzer.normalizer in METHODS:
            analyzer = Analyzer(normalizer=normalizer, reference=self._reference, device=str(self._device))
        return NormalizedFeatures(self, analyzer)

    def of_part(self, analyzer: Analyzer, part: Entry) -> np.ndarray:
        entries = list_images(part.image)
        stamps = [(str(e.image.resolve()), e.image.stat().st_size, e.image.stat().st_mtime_ns) for e in entries]
        key = json.dumps([_CACHE_FORMAT, stamps, part.mpp or self._mpp, self._patches, analyzer.normalizer_id])
        cached = self._cache_dir / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
        if not cached.exists():
            stored = io.BytesIO()
            np.save(stored, self._embedded(self._pictures(analyzer, entries, part.mpp or self._mpp)))
            write_bytes(cached, stored.getvalue())
        return np.load(cached)

    def _pictures(self, analyzer: Analyzer, entries: list[Entry], mpp: float | None) -> Iterator[np.ndarray]:
        """A folder's patches come from one slide, so they share one fit of the stain."""
        sample = ColourSample.of_images([entry.image for entry in entries]) if len(entries) > 1 else None
        spacing, side = self._patches["mpp"], self._patches["side_px"]
        pairs = (
            pair
            for entry in entries
            for pair in normalized_patches(analyzer, entry, mpp, side * spacing, self._patches["most"], sample)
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
                images = torch.from_numpy(np.stack(batch)).to(self._device).permute(0, 3, 1, 2) / 255
                with torch.no_grad(), mixed_precision(self._device):
                    rows.append(self._resnet(images).half().cpu().numpy())
        return np.concatenate(rows)

    @cached_property
    def _resnet(self) -> torch.nn.Module:
        return imagenet_resnet18(self._patches["weights"]).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class NormalizedFeatures:
    """A bag's N×512 features under one normalizer."""

    def __init__(self, features: BagFeatures, analyzer: Analyzer) -> None:
        self._features, self._analyzer = features, analyzer
        self._parts: dict[tuple[Path, float | None], np.ndarray] = {}

    def __call__(self, bag: Bag) -> np.ndarray:
        for part in bag.parts:
            if (part.image, part.mpp) not in self._parts:
                self._parts[part.image, part.mpp] = self._features.of_part(self._analyzer, part)
        rows = [self._parts[part.image, part.mpp] for part in bag.parts]
        if not any(map(len, rows)):
            raise StainsegError(f"{bag.name}: no tissue was found; leave it out of the manifest")
        return rows[0] if len(rows) == 1 else np.concatenate(rows)
