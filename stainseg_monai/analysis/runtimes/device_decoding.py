"""Test-time augmentation and the first half of decoding, in PyTorch, so that a GPU keeps its maps to itself.

nuclei/augmentation.py and nuclei/assignment.py are the reference, and tests hold these to the same results. No shape
or branch here depends on a tensor's values, so the host never waits for the device.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stainseg_monai.core.geometry import CELL
from stainseg_monai.nuclei.assignment import (
    EDGE_LEVEL,
    LEVELS_PER_LOGIT,
    SEED_WEIGHT,
    TYPE_STRIDE,
    Assignment,
    disc_steps,
)
from stainseg_monai.nuclei.augmentation import View
from stainseg_monai.nuclei.decoder import Decoder, logit
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND, OFFSET_UNIT, OFFSET_X, OFFSET_Y

_FIXED_POINT = 2**38  # a GPU adds in any order, which changes a sum of floats but not one of integers


def mean_over_views(predict: Callable[[Tensor], Tensor], images: Tensor, views: Sequence[View]) -> Tensor:
    """The mean of the B×C×H×W maps that `predict` gives for `views` of B×3×H×W images."""

    def turned_back(view: View) -> Tensor:
        flipped = [axis for axis, is_flipped in ((2, view.flipped_y), (3, view.flipped_x)) if is_flipped]
        seen = images.transpose(2, 3) if view.transposed else images
        maps = predict(seen.flip(flipped)).flip(flipped) if flipped else predict(seen)
        for axis in flipped:
            maps[:, OFFSET_Y if axis == 2 else OFFSET_X].neg_()
        if view.transposed:
            maps = maps.transpose(2, 3)
            maps[:, OFFSET_X : OFFSET_Y + 1] = maps[:, OFFSET_X : OFFSET_Y + 1].flip(1)
        return maps

    first, *others = views
    total = turned_back(first)
    for view in others:
        total += turned_back(view)
    return total / len(views) if others else total


class PaddedAssignment(NamedTuple):
    """An `Assignment` with a fixed number of slots for seeds. It is valid only if `seed_count` does not exceed them.

    Args:
        seed_count: how many seeds there are.
        seeds: each slot's seed, as an index into the flattened maps.
    """

    seed_count: Tensor
    seeds: Tensor
    centre_logits: Tensor
    type_probabilities: Tensor
    labels: Tensor
    foreground: Tensor


def assign(decoder: Decoder, maps: Tensor, tissue: Tensor, slots: int) -> PaddedAssignment:
    """`Decoder.assign` for C×H×W float32 maps, with no more `slots` than pixels."""
    levels = maps[FOREGROUND] * LEVELS_PER_LOGIT + (EDGE_LEVEL - LEVELS_PER_LOGIT * logit(decoder.foreground))
    foreground = levels.round_().clamp_(0, 255).to(torch.uint8)
    seeds_so_far = _seed_flags(maps[CENTRE], logit(decoder.centre), decoder.seed_radius_px, tissue).flatten().cumsum(0)
    count, slot = seeds_so_far[-1:], torch.arange(slots, device=maps.device)
    is_used = slot < count
    # Unused slots get places of their own, as writes to one address would queue up.
    seeds = torch.where(is_used, torch.searchsorted(seeds_so_far, slot + 1), slot)
    labels = _label_pixels(maps, seeds, (slot + 1) * is_used, decoder.reach_px)
    types = maps.new_zeros((0, slots))
    if len(decoder.type_channels):
        logits = torch.stack([maps[channel, ::TYPE_STRIDE, ::TYPE_STRIDE] for channel in decoder.type_channels])
        types = _mean_type_probabilities(logits, labels, foreground, seeds)
    labels = labels.to(torch.int16 if slots < 2**15 else torch.int32)
    return PaddedAssignment(count, seeds.int(), maps[CENTRE].flatten().gather(0, seeds), types, labels, foreground)


def unpadded(
    count: np.ndarray, seeds: np.ndarray, logits: np.ndarray, types: np.ndarray, labels: np.ndarray, levels: np.ndarray
) -> Assignment:
    """The `Assignment` in the fields of a `PaddedAssignment` that has been copied to the host."""
    used = slice(count.item())
    seed_y, seed_x = np.divmod(seeds[used].astype(np.intp), labels.shape[1])
    if len(seed_y) < 2**16:
        labels = labels.view(np.uint16) if labels.dtype == np.int16 else labels.astype(np.uint16)
    return Assignment(seed_y, seed_x, logits[used], types[:, used].astype(np.float64), labels, levels)


def _dilated(plane: Tensor, radius: int) -> Tensor:
    return functional.max_pool2d(plane[None], 2 * radius + 1, stride=1, padding=radius)[0]


def _seed_flags(logits: Tensor, threshold: float, radius: int, tissue: Tensor) -> Tensor:
    # These sums round as OpenCV's do, so that the same pixel wins a close contest. A convolution's would not.
    heat = functional.pad(logits[None], (1, 1, 1, 1), "reflect")[0]
    heat = torch.add(heat[:, :-2] + heat[:, 2:], heat[:, 1:-1], alpha=2)
    heat = torch.add(heat[:-2] + heat[2:], heat[1:-1], alpha=2) / 16
    rows, columns = tissue.shape
    near_tissue = (_dilated(tissue.float(), 1) > 0)[:, None, :, None].expand(rows, CELL, columns, CELL)
    near_tissue = near_tissue.reshape(rows * CELL, columns * CELL)[: len(heat), : heat.shape[1]]
    is_peak = heat == _dilated(heat, radius)
    around = functional.pad(is_peak, (1, 1, 1, 0))
    touches_earlier = around[1:, :-2] | around[:-1, :-2] | around[:-1, 1:-1] | around[:-1, 2:]
    return is_peak & ~touches_earlier & (heat > threshold) & near_tissue


@cache
def _disc_steps(radius: float, device: torch.device) -> Tensor:
    return torch.tensor(disc_steps(radius), device=device)


def _label_pixels(maps: Tensor, seeds: Tensor, numbers: Tensor, reach: float) -> Tensor:
    (height, width), margin, device = maps.shape[1:], int(reach), maps.device
    stride, steps, base = width + 2 * margin, _disc_steps(reach, device), len(numbers) + 1
    places = (steps[:, :1] + (seeds // width + margin)) * stride + steps[:, 1:] + (seeds % width + margin)
    # Later steps are shorter, so the highest stamp on a place is that of its nearest seed.
    stamps = (torch.arange(len(steps), device=device)[:, None] * base + numbers) * (numbers > 0)
    nearest = stamps.new_zeros((height + 2 * margin) * stride)
    nearest.scatter_reduce_(0, places.flatten(), stamps.flatten(), "amax")
    across, down = (maps[OFFSET_X : OFFSET_Y + 1] * OFFSET_UNIT).round_().long()
    x = (across + torch.arange(width, device=device)).clamp_(0, width - 1)
    y = (down + torch.arange(height, device=device)[:, None]).clamp_(0, height - 1)
    return nearest.gather(0, ((y + margin) * stride + x + margin).flatten()).view(height, width) % base


def _mean_type_probabilities(logits: Tensor, labels: Tensor, foreground: Tensor, seeds: Tensor) -> Tensor:
    shares, (height, width), device = logits.softmax(0).flatten(1) * _FIXED_POINT, labels.shape, labels.device

    def shares_at(y: Tensor, x: Tensor) -> Tensor:
        return shares.index_select(1, (y // TYPE_STRIDE * logits.shape[2] + x // TYPE_STRIDE).flatten())

    totals = (shares_at(seeds // width, seeds % width) * SEED_WEIGHT).long()
    sampled = shares_at(torch.arange(0, height, 2, device=device)[:, None], torch.arange(0, width, 2, device=device))
    owners = (labels[::2, ::2] * (foreground[::2, ::2] > int(EDGE_LEVEL))).flatten()
    # Pixels of the background add nothing, each to another slot.
    slot = torch.where(owners > 0, owners - 1, torch.arange(len(owners), device=device) % len(seeds))
    totals.index_add_(1, slot, sampled.long() * (owners > 0))
    return totals / totals.sum(0)
