"""Fields in memory, and an endless, repeatable stream of crops from them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch.distributed as dist
from monai.transforms import Compose
from torch.utils.data import DataLoader, Dataset

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.training.data.fields import Field, load_fields


class FieldDataset(Dataset):
    """Whole fields, read and checked once."""

    def __init__(self, data: Sequence[Field], transform: Callable, mpp: float | None = None) -> None:
        self.data, self.transform, self.mpp = data, transform, mpp

    @cached_property
    def fields(self) -> list[Field]:
        if not self.data:
            raise StainsegError("no fields to learn from or validate on; check dataset_dir and any split column")
        return list(load_fields(self.data, self.mpp))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Field:
        return self.transform(self.fields[index])


class CropDataset(FieldDataset):
    """Crop number `index`, any number at all, depends on that number and the seed alone.

    So a resumed run sees the crops that an uninterrupted one would, with no random state to store.
    """

    def __init__(self, data: Sequence[Field], transform: Compose, mpp: float | None = None, seed: int = 0) -> None:
        super().__init__(data, transform, mpp)
        self._random = np.random.RandomState()
        self.seed = seed
        for step in transform.transforms:
            if hasattr(step, "set_random_state"):
                step.set_random_state(state=self._random)

    @cached_property
    def _cumulative_weights(self) -> np.ndarray:
        return np.cumsum([field.get("weight", 1.0) for field in self.fields])

    def __getitem__(self, index: int) -> Field:
        self._random.seed([self.seed, index])
        chosen = np.searchsorted(self._cumulative_weights, self._random.rand() * self._cumulative_weights[-1])
        return self.transform(self.fields[chosen])


class CropLoader:
    """Batches with crops from each named dataset. Each process of a distributed run gets batches of its own."""

    def __init__(self, datasets: Mapping[str, Any], batch_sizes: Mapping[str, int], num_workers: int = 0) -> None:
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
