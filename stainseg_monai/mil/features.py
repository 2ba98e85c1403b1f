"""ResNet-18 features of a bag's patches under a normalizer, cached for each slide."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import checksum
from stainseg_monai.io.sources import Source
from stainseg_monai.mil.bags import Bag, images_of
from stainseg_monai.mil.extractors import BATCH, Extractor, embed, extractor_file
from stainseg_monai.mil.models import MAX_REGIONS, MilModels
from stainseg_monai.mil.patches import joined_regions, pictures_of, regions_of
from stainseg_monai.networks.imagenet import imagenet_resnet18
from stainseg_monai.networks.loading import read_weights
from stainseg_monai.networks.resnet import ResNet18Features
from stainseg_monai.stain.methods import METHOD_NAMES
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.data.fingerprints import digest_of, source_digest
from stainseg_monai.training.data.reference import open_reference

_CACHE_FORMAT = 2
_STORED_WEIGHTS = "models/resnet18.safetensors"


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
    return open_reference(images or otherwise, [{"source": images_of(bag.parts[0])[0]} for bag in bags[:1]])


class BagFeatures:
    """Computes the features of patches that `network` needs, and caches them for each image and normalizer.

    Args:
        patches: the ResNet's `weights`, and the `mpp`, the `side_px` and the `most` patches of one image.
        network: the classifiers that take the features.
        cache_dir: where the features are kept.
        reference: the stain that the classical normalizers map to.
        device: where the ResNet runs.
        bundle_root: the bundle that holds any tuned extractors.
        weights_root: the folder that a relative path of `weights` starts from.
    """

    def __init__(
        self,
        patches: Mapping[str, Any],
        network: MilModels,
        cache_dir: str | Path,
        reference: Reference,
        device: torch.device,
        bundle_root: str | Path,
        weights_root: str | Path = ".",
    ) -> None:
        self.extractors, self.needs_regions = network.extractors, network.needs_regions
        self.sizes = patches["mpp"], patches["side_px"], patches["most"]
        self._patches, self._reference, self._device = dict(patches), reference, device
        self._cache_dir, self._root = Path(cache_dir), Path(bundle_root)
        self._file = Path(weights_root) / patches["weights"] if patches["weights"].endswith(".safetensors") else None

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

    def untuned(self, name: str) -> Extractor:
        """A new extractor with ImageNet's weights."""
        return self._on_device(Extractor(name, imagenet_resnet18(str(self._file or self._patches["weights"]))))

    def of_parts(self, analyzer: Analyzer, parts: Sequence[Source]) -> list[np.ndarray]:
        """For each part, the N×F features of all extractors, side by side. Each extractor's are cached apart."""
        kinds = [[[checksum], analyzer.normalizer.id] for checksum in self._checksums]
        files = {part: self._files(part, kinds) for part in parts}
        missing = [part for part in files if not all(file.exists() for file in files[part])]
        for chunk in _in_chunks(missing, lambda part: list(pictures_of(part, analyzer, *self.sizes))):
            for part, features in zip(chunk, embed(self._loaded, chunk.values()), strict=True):
                for file, own in zip(files[part], features, strict=True):
                    _save(file, own)
        return [np.concatenate([np.load(file) for file in files[part]], axis=1) for part in parts]

    def regions(self, part: Source) -> np.ndarray:
        (file,) = self._files(part, ["regions"])
        if not file.exists():
            _save(file, regions_of(part, *self.sizes))
        return np.load(file)

    def _files(self, part: Source, kinds: Sequence[Any]) -> list[Path]:
        pixels = [source_digest(image) for image in images_of(part)]
        about = [_CACHE_FORMAT, pixels, part.mpp, part.default_mpp, self.identity]
        return [self._cache_dir / f"{digest_of([*about, kind])}.npy" for kind in kinds]

    @cached_property
    def _checksums(self) -> list[str]:
        return [name if name == "imagenet" else checksum(extractor_file(self._root, name)) for name in self.extractors]

    @cached_property
    def _loaded(self) -> list[Extractor]:
        return [self.untuned(name) if name == "imagenet" else self._tuned(name) for name in self.extractors]

    def _tuned(self, name: str) -> Extractor:
        extractor = Extractor(name, ResNet18Features())
        extractor.load_state_dict(read_weights(extractor_file(self._root, name)))
        return self._on_device(extractor)

    def _on_device(self, extractor: Extractor) -> Extractor:
        return extractor.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _in_chunks(
    parts: Sequence[Source], read: Callable[[Source], list[np.ndarray]]
) -> Iterator[dict[Source, list[np.ndarray]]]:
    """The parts with their pictures, as few at a time as fill a batch."""
    chunk: dict[Source, list[np.ndarray]] = {}
    for part in parts:
        chunk[part] = read(part)
        if sum(map(len, chunk.values())) >= BATCH:
            yield chunk
            chunk = {}
    if chunk:
        yield chunk


def _save(file: Path, array: np.ndarray) -> None:
    stored = io.BytesIO()
    np.save(stored, array)
    write_bytes(file, stored.getvalue())


class NormalizedFeatures:
    """Gives a bag's N×F float16 features under one normalizer, laid out as `MilModels` takes them."""

    def __init__(self, source: BagFeatures, analyzer: Analyzer) -> None:
        self.source, self._analyzer = source, analyzer
        self._regions = cache(source.regions)
        self._of_part: dict[Source, np.ndarray] = {}

    def pictures(self, part: Source) -> Iterator[np.ndarray]:
        return pictures_of(part, self._analyzer, *self.source.sizes)

    def of_bags(self, bags: Sequence[Bag]) -> list[np.ndarray]:
        """As a call for each bag, but faster where their parts are single patches."""
        self._compute(part for bag in bags for part in bag.parts)
        return list(map(self, bags))

    def _compute(self, parts: Iterable[Source]) -> None:
        if new := [part for part in dict.fromkeys(parts) if part not in self._of_part]:
            self._of_part.update(zip(new, self.source.of_parts(self._analyzer, new), strict=True))

    def __call__(self, bag: Bag) -> np.ndarray:
        self._compute(bag.parts)
        rows = [self._of_part[part] for part in bag.parts]
        if not any(map(len, rows)):
            raise StainsegError(f"{bag.name}: no tissue was found; leave it out of the manifest")
        features = rows[0] if len(rows) == 1 else np.concatenate(rows)
        if not self.source.needs_regions:
            return features
        regions = joined_regions([self._regions(part) for part in bag.parts]) % MAX_REGIONS
        return np.column_stack([features, regions.astype(np.float16)])
