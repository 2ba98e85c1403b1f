"""Divide the corrections into labels to learn from and labels that judge the result."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tifffile

from stainseg_monai.apps.label.corrections import Region
from stainseg_monai.apps.label.refusals import Conflict
from stainseg_monai.io.annotations.labels import UNANNOTATED

_PERIOD_UM, _STRIPE_UM = 128, 32
MIN_NUCLEI = 10


@dataclass(frozen=True)
class Part:
    """A region's labels, unannotated wherever they belong to the other split."""

    region: Region
    split: str
    labels: np.ndarray
    nuclei: int


def divide(regions: Sequence[Region]) -> Iterator[Part]:
    """Yield each region's part for training and its part for validation. Where regions overlap, the later holds."""
    for index, region in enumerate(regions):
        labels = tifffile.imread(region.label)
        for later in regions[index + 1 :]:
            if later.slide == region.slide and (shared := later.box.clip(region.box)).area:
                labels[shared.within(region.box)] = UNANNOTATED
        held = _held_back(region, labels)
        for split, mine in (("train", ~held), ("validation", held)):
            if (labels[mine] == 0).any():  # without background, a mask's ids would be misread
                own = np.where(mine, labels, UNANNOTATED)
                yield Part(region, split, own, len(np.unique(own[own > 0])))


def check_enough(regions: Sequence[Region]) -> None:
    nuclei = {"train": 0, "validation": 0}
    for part in divide(regions):
        nuclei[part.split] += part.nuclei
        if min(nuclei.values()) >= MIN_NUCLEI:
            return
    raise Conflict(
        f"too few labels: {nuclei['train']} nuclei to learn from and {nuclei['validation']} held back, where each "
        f"needs {MIN_NUCLEI}; submit more corrected regions"
    )


def _held_back(region: Region, labels: np.ndarray) -> np.ndarray:
    """Stripes fixed on the slide, so that tissue submitted again stays on its side. A nucleus goes by its centre."""
    phase_um = zlib.crc32(region.slide.encode()) % _PERIOD_UM

    def in_stripe(columns: np.ndarray) -> np.ndarray:
        return ((columns + region.box.left) * region.mpp + phase_um) % _PERIOD_UM < _STRIPE_UM

    held = np.tile(in_stripe(np.arange(labels.shape[1])), (labels.shape[0], 1))
    y, x = np.nonzero(labels > 0)
    ids = labels[y, x]
    held[y, x] = in_stripe(np.bincount(ids, x) / np.maximum(np.bincount(ids), 1))[ids]
    return held
