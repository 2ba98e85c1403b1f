"""Labelled fields in memory, and an endless, repeatable stream of crops from them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
import torch.distributed as dist
from monai.transforms import Compose
from torch.utils.data import DataLoader, Dataset

from stainseg_monai.errors import StainsegError
from stainseg_monai.training.splits import Field
from stainseg_monai.transforms import LoadTiled

_VALIDATION_STRIP = 0.2


def _keep_part(field: Field) -> Field:
    """Cut a field where a fifth of its nuclei lie to the right; that strip validates and the rest trains."""
    if "part" not in field:
        return field
    nuclei_per_column = np.cumsum((field["label"] > 0).sum(axis=0) + 1e-3)
    cut = max(1, int(np.searchsorted(nuclei_per_column, (1 - _VALIDATION_STRIP) * nuclei_per_column[-1])))
    columns = slice(cut) if field["part"] == "train" else slice(cut, None)
    return {**field, **{key: np.ascontiguousarray(field[key][:, columns]) for key in ("image", "label")}}


class FieldDataset(Dataset):
    """Whole fields, read and checked once."""

    def __init__(self, data: Sequence[Field], transform: Callable, mpp: float | None = None) -> None:
        self.data, self.transform = data, transform
        self._load = LoadTiled(mpp)

    @cached_property
    def fields(self) -> list[Field]:
        if not self.data:
            raise StainsegError("no fields to learn from or validate on; check dataset_dir and any split column")
        return [_keep_part(self._load(item)) for item in self.data]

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
    """Batches of crops from step `first_step` on. Each process of a distributed run gets batches of its own."""

    def __init__(self, dataset: CropDataset, batch_size: int, num_workers: int = 0) -> None:
        self.dataset, self.batch_size, self.num_workers = dataset, batch_size, num_workers
        self.first_step = 0

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        rank, processes = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        firsts = itertools.count((self.first_step * processes + rank) * self.batch_size, processes * self.batch_size)
        batches = (list(range(first, first + self.batch_size)) for first in firsts)
        return iter(DataLoader(self.dataset, batch_sampler=batches, num_workers=self.num_workers))
