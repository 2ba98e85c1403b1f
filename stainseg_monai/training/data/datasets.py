"""Fields in memory, and an endless, repeatable stream of crops from them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch.distributed as dist
from monai.transforms import Compose
from torch.utils.data import DataLoader, Dataset

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.sources import files_of
from stainseg_monai.training.data.classes import classes_in, type_map
from stainseg_monai.training.data.fields import Field, as_field, load_fields
from stainseg_monai.training.data.fingerprints import digest_of_fields
from stainseg_monai.transforms.palette import palette_of

_MAX_PALETTES = 400


class FieldDataset(Dataset):
    """Whole fields, which are read and checked once and then held in memory.

    Args:
        data: listed fields, or items with `image` and `label` paths.
        transform: is applied to a loaded field each time that it is asked for.
        mpp: the µm per pixel of items with paths; a listed field knows its own.
        standardization: the model's, from its metadata. It is applied on loading, so `transform` must not apply it.
    """

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        transform: Callable,
        mpp: float | None = None,
        standardization: str | None = None,
    ) -> None:
        self.data, self.transform = [as_field(item, mpp) for item in data], transform
        self.standardization = standardization

    @cached_property
    def fields(self) -> list[Field]:
        if not self.data:
            raise StainsegError("no fields to learn from or validate on; check dataset_dir and any split column")
        return list(load_fields(self.data, self.standardization))

    @property
    def classes(self) -> list[str]:
        """The class names in the labels."""
        return classes_in(self.fields) if self.data else []

    @property
    def digest(self) -> str:
        return digest_of_fields(self.fields)

    @property
    def files(self) -> list[Path]:
        return files_of({field["source"] for field in self.data})

    @property
    def description(self) -> str:
        """For the model card, so it gives counts and never a name."""
        by_model = sum(bool(field.get("model_labelled")) for field in self.data)
        return f"{len(self.data) - by_model} labelled fields" + f", {by_model} model-labelled patches" * bool(by_model)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Field:
        return self.transform(self.fields[index])


class CropDataset(FieldDataset):
    """Random crops of fields. Crop number `index`, which may be any number, depends on it and the seed alone.

    A resumed run thus sees the crops that an uninterrupted one would, with no random state to store.

    Args:
        data: as for `FieldDataset`. Fields are drawn in proportion to their `weight`.
        transform: cuts a crop from a loaded field and augments it.
        mpp: as for `FieldDataset`.
        seed: sets the order of crops.
        standardization: as for `FieldDataset`.
    """

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        transform: Compose,
        mpp: float | None = None,
        seed: int = 0,
        standardization: str | None = None,
    ) -> None:
        super().__init__(data, transform, mpp, standardization)
        self._random = np.random.RandomState()
        self.seed = seed
        for step in transform.transforms:
            if hasattr(step, "set_random_state"):
                step.set_random_state(state=self._random)

    def teach_types(self, types: Sequence[str]) -> None:
        """Give each field with classed nuclei a map of these `types`, which its crops then carry."""
        for field in self.fields:
            if "nuclei_labels" in field and field["nuclei_labels"].class_names:
                field["types"] = type_map(field, types)

    @cached_property
    def _cumulative_weights(self) -> np.ndarray:
        return np.cumsum([field.get("weight", 1.0) for field in self.fields])

    def __getitem__(self, index: int) -> Field:
        self._random.seed([self.seed, index])
        chosen = np.searchsorted(self._cumulative_weights, self._random.rand() * self._cumulative_weights[-1])
        field = self.fields[chosen]
        if "palette" not in field:
            field["palette"] = palette_of(field["image"])
        return self.transform(field)


def palettes_of(fields: Sequence[Field], standardization: str | None = None) -> list[np.ndarray]:
    """The colours of listed fields, for `RandPaletted`. Of very many, an even sample is taken."""
    sample = fields[:: 1 + len(fields) // _MAX_PALETTES]
    return [palette_of(field["image"]) for field in load_fields(sample, standardization)]


class CropLoader:
    """Endless batches with crops from each named dataset. Each process of a distributed run gets batches of its own.

    Args:
        datasets: by name. Each must give an item for any index.
        batch_sizes: by the same names. A dataset of size 0 is left out.
        num_workers: the number of processes that make each dataset's crops.
    """

    def __init__(self, datasets: Mapping[str, Any], batch_sizes: Mapping[str, int], num_workers: int = 0) -> None:
        if set(batch_sizes) != set(datasets):
            raise StainsegError(f"batch_sizes names {', '.join(batch_sizes)}; it must name {', '.join(datasets)}")
        self.datasets = {name: dataset for name, dataset in datasets.items() if batch_sizes[name]}
        self.batch_sizes, self.num_workers = batch_sizes, num_workers
        self.first_step = 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        streams = [self._stream(dataset, self.batch_sizes[name]) for name, dataset in self.datasets.items()]
        return (dict(zip(self.datasets, batches, strict=True)) for batches in zip(*streams, strict=True))

    def _stream(self, dataset: Dataset, size: int) -> DataLoader:
        rank, processes = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        firsts = itertools.count((self.first_step * processes + rank) * size, processes * size)
        batches = (list(range(first, first + size)) for first in firsts)
        return DataLoader(dataset, batch_sampler=batches, num_workers=self.num_workers)
