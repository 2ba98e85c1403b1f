"""Random crops and their targets, made in batches on the training device. Nothing here waits for the host."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.nn import functional

from stainseg_monai.nuclei.targets import OFFSET_UNIT
from stainseg_monai.workflows.distillation.samples import Sample

MAX_IDS = 4096
_MAX_ZOOM, _MAX_STRETCH = 1.25, 1.1
# Types are learnt from few organs. Longer nuclei of each type keep columnar epithelium from passing for stroma.
_MAX_STRETCH_OF_POINTS = 1.3


class Crops(NamedTuple):
    image: torch.Tensor  # B×3×S×S, from 0 to 1
    ids: torch.Tensor  # B×S×S; -1 where nothing was outlined
    types: torch.Tensor  # B×S×S
    is_pointed: torch.Tensor  # B×S×S: within an image whose nuclei are marked by points
    set_index: torch.Tensor  # B: the position of each crop's set in `shares`


class CropSampler:
    """Holds all images in flat tensors. `shares` gives each set's part of the crops; within a set, area counts."""

    def __init__(self, samples: Sequence[Sample], shares: Mapping[str, float], device: torch.device) -> None:
        samples = [sample for sample in samples if sample.set_name in shares]

        def joined(plane: Callable[[Sample], np.ndarray | None], fill: int, dtype: type) -> torch.Tensor:
            planes = [
                np.full(one.rgb.shape[:2], fill, dtype) if (own := plane(one)) is None else own for one in samples
            ]
            return torch.from_numpy(np.concatenate([own.astype(dtype).ravel() for own in planes])).to(device)

        def column(values: list) -> torch.Tensor:
            return torch.tensor(values, device=device)

        # One integer a pixel, so that a colour takes one look-up.
        self._colours = joined(lambda one: cv2.cvtColor(one.rgb, cv2.COLOR_RGB2RGBA).view(np.int32), 0, np.int32)
        self._ids, self._types = joined(lambda one: one.ids, -1, np.int16), joined(lambda one: one.types, 0, np.uint8)
        self._size = column([one.rgb.shape[1::-1] for one in samples])
        self._start = self._size.prod(1).cumsum(0) - self._size.prod(1)
        self._mpp, self._has_points = column([one.mpp for one in samples]), column([one.has_points for one in samples])
        sets = np.array([list(shares).index(one.set_name) for one in samples])
        self._set_index = column(sets.tolist())
        areas = np.array([one.rgb[..., 0].size * one.mpp**2 for one in samples])
        weights = areas / np.bincount(sets, areas)[sets] * np.array(list(shares.values()))[sets]
        self._cumulative = column((np.cumsum(weights) / weights.sum()).tolist())

    def __call__(self, count: int, side: int, mpp: float) -> Crops:
        """Crops that are turned, flipped, zoomed and stretched. Past its edges an image is mirrored, without labels."""
        which = torch.searchsorted(self._cumulative, self._uniform(0, 1, count)).clamp(max=len(self._mpp) - 1)
        x, y = self._positions(which, side, mpp)
        right, bottom = (self._size[which, axis, None, None] - 1 for axis in (0, 1))
        is_inside = (x > -0.5) & (x < right + 0.5) & (y > -0.5) & (y < bottom + 0.5)
        x, y = _mirrored(x, right), _mirrored(y, bottom)
        row, across, down = right + 1, x.frac(), y.frac()
        corner = self._start[which, None, None] + y.long() * row + x.long()

        def between(left: torch.Tensor) -> torch.Tensor:
            pair = (self._colours[at].view(torch.uint8).view(count, side, side, 4)[..., :3] for at in (left, left + 1))
            return torch.lerp(next(pair).float(), next(pair).float(), across[..., None])

        image = torch.lerp(between(corner), between(corner + row), down[..., None]).permute(0, 3, 1, 2) / 255
        nearest = corner + (down > 0.5) * row + (across > 0.5)
        ids = torch.where(is_inside, self._ids[nearest], -1).long()
        is_pointed = is_inside & self._has_points[which, None, None]
        return Crops(image, ids, self._types[nearest].long(), is_pointed, self._set_index[which])

    def _positions(self, which: torch.Tensor, side: int, mpp: float) -> tuple[torch.Tensor, torch.Tensor]:
        def draw(low: float, high: float) -> torch.Tensor:
            return self._uniform(low, high, len(which), 1, 1)

        angle = torch.where(draw(0, 1) < 0.5, draw(0, 2 * math.pi), draw(0, 4).floor() * (math.pi / 2))
        step = mpp / self._mpp[which, None, None] * (math.log(_MAX_ZOOM) * draw(-1, 1)).exp()
        limit = torch.where(self._has_points[which, None, None], _MAX_STRETCH_OF_POINTS, _MAX_STRETCH)
        stretch = limit ** draw(-1, 1)
        line = torch.arange(side, device=which.device) - (side - 1) / 2
        u, v = step * draw(-1, 1).sign() * line, step * line[:, None]

        def middle(axis: int) -> torch.Tensor:
            extent = self._size[which, axis, None, None]
            margin = torch.minimum(0.42 * side * step, 0.45 * extent)
            return margin + draw(0, 1) * (extent - 2 * margin)

        across, down = angle.cos() * u - angle.sin() * v, angle.sin() * u + angle.cos() * v
        return middle(0) + across * stretch, middle(1) + down / stretch

    def _uniform(self, low: float, high: float, *shape: int) -> torch.Tensor:
        return low + (high - low) * torch.rand(shape, device=self._mpp.device)


def _mirrored(position: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
    return (last - (position.abs() % (2 * last) - last).abs()).minimum(last - 0.01)


def batch_targets(ids: torch.Tensor) -> torch.Tensor:
    """`nuclei.targets.training_targets` for B×(2S)×(2S) ids below `MAX_IDS`: B×5×S×S."""
    count, side = len(ids), ids.shape[1] // 2
    share = functional.avg_pool2d((ids > 0).float()[:, None], 2)[:, 0]
    first = ids[:, ::2, ::2]
    touched = ids[:, 1::2, ::2].maximum(ids[:, ::2, 1::2]).maximum(ids[:, 1::2, 1::2])
    owner = torch.where(first > 0, first, touched)
    is_nucleus, line = owner > 0, torch.arange(side, device=ids.device)
    # Background is spread over spare bins, or its additions would queue on one.
    bins = torch.where(is_nucleus, owner, MAX_IDS + line).flatten(1)

    def per_nucleus(values: torch.Tensor) -> torch.Tensor:
        sums = torch.zeros(count, MAX_IDS + side, device=ids.device).scatter_add_(1, bins, values.flatten(1))
        return sums.gather(1, bins).view(count, side, side)

    area = per_nucleus(share).clamp(min=1e-6)
    to_x, to_y = ((per_nucleus(share * place) / area - place) * is_nucleus for place in (line, line[:, None]))
    spread = (0.4 * (area / math.pi).sqrt()).clamp(min=1.3)
    heat = torch.exp(-(to_x**2 + to_y**2) / (2 * spread**2)) * is_nucleus
    return torch.stack([share, heat, to_x / OFFSET_UNIT, to_y / OFFSET_UNIT, (first >= 0).float()], 1)
