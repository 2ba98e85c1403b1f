"""Random crops and their targets, made in batches on the training device. Nothing here waits for the host."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from stainseg_monai.nuclei.targets import OFFSET_UNIT
from stainseg_monai.workflows.distillation.filters import halved, highest_nearby
from stainseg_monai.workflows.distillation.samples import Sample

MAX_IDS = 4096
_MAX_ZOOM = 1.25
# The sets have few long nuclei, such as those of muscle and of columnar epithelium. Most crops are stretched little.
_MAX_STRETCH = 1.6


class Crops(NamedTuple):
    image: torch.Tensor  # B×3×S×S, from 0 to 1
    ids: torch.Tensor  # B×S×S; -1 where nothing was outlined
    types: torch.Tensor  # B×S×S
    is_pointed: torch.Tensor  # B×S×S: within an image whose nuclei are marked by points
    set_index: torch.Tensor  # B: the position of each crop's set in `shares`


class CropSampler:
    """Holds all images in flat tensors. `shares` gives each set's part of the crops; area and nuclei count too."""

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
        areas = np.array([one.rgb[..., 0].size * one.mpp**2 * _interest(one) for one in samples])
        weights = areas / np.bincount(sets, areas)[sets] * np.array(list(shares.values()))[sets]
        self._cumulative = column((np.cumsum(weights) / weights.sum()).tolist())

    def __call__(self, count: int, side: int, mpp: float, interpolate: bool = True) -> Crops:
        """Crops that are turned, flipped, zoomed and stretched. Past its edges an image is mirrored, without labels.

        A caller that reduces them need not `interpolate`, which costs four look-ups a pixel.
        """
        which = torch.searchsorted(self._cumulative, self._uniform(0, 1, count)).clamp(max=len(self._mpp) - 1)
        x, y = self._positions(which, side, mpp)
        right, bottom = (self._size[which, axis, None, None] - 1 for axis in (0, 1))
        is_inside = (x > -0.5) & (x < right + 0.5) & (y > -0.5) & (y < bottom + 0.5)
        x, y = _mirrored(x, right), _mirrored(y, bottom)
        row, across, down = right + 1, x.frac(), y.frac()
        corner = self._start[which, None, None] + y.long() * row + x.long()

        def colour(at: torch.Tensor) -> torch.Tensor:
            packed = self._colours[at]
            return torch.stack([(packed >> shift) & 255 for shift in (0, 8, 16)], 1) / 255

        def between(left: torch.Tensor) -> torch.Tensor:
            return torch.lerp(colour(left), colour(left + 1), across[:, None])

        nearest = corner + (down > 0.5) * row + (across > 0.5)
        image = torch.lerp(between(corner), between(corner + row), down[:, None]) if interpolate else colour(nearest)
        ids = torch.where(is_inside, self._ids[nearest], -1).long()
        is_pointed = is_inside & self._has_points[which, None, None]
        return Crops(image, ids, self._types[nearest].long(), is_pointed, self._set_index[which])

    def _positions(self, which: torch.Tensor, side: int, mpp: float) -> tuple[torch.Tensor, torch.Tensor]:
        def draw(low: float, high: float) -> torch.Tensor:
            return self._uniform(low, high, len(which), 1, 1)

        angle = torch.where(draw(0, 1) < 0.5, draw(0, 2 * math.pi), draw(0, 4).floor() * (math.pi / 2))
        step = mpp / self._mpp[which, None, None] * (math.log(_MAX_ZOOM) * draw(-1, 1)).exp()
        stretch = _MAX_STRETCH ** (draw(-1, 1) * draw(0, 1))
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


def _interest(sample: Sample) -> float:
    """A field of fat or glass teaches less than one full of nuclei."""
    return 1.0 if sample.ids is None else min(1.0, 0.3 + 5 * float((sample.ids > 0).mean()))


def _mirrored(position: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
    return (last - (position.abs() % (2 * last) - last).abs()).minimum(last - 0.01)


def crowded(crops: Crops, prob: float) -> Crops:
    """Some crops get a mirrored copy of their nuclei, beneath their own, since the sets have few that overlap."""
    image, ids, types = (plane.flip(-1) for plane in (crops.image, crops.ids, crops.types))
    is_copied = (torch.rand(len(ids), 1, 1, device=ids.device) < prob) & (ids > 0) & (crops.ids == 0)
    # The copy takes a rim of its surroundings along, which hides the cut.
    cover = highest_nearby(is_copied.float()[:, None]) * (crops.ids == 0)[:, None]
    return crops._replace(
        image=torch.lerp(crops.image, image, cover),
        ids=torch.where(is_copied, ids + MAX_IDS, crops.ids),
        types=torch.where(is_copied, types, crops.types),
    )


def batch_targets(ids: torch.Tensor) -> torch.Tensor:
    """`nuclei.targets.training_targets` for B×(2S)×(2S) ids below twice `MAX_IDS`: B×5×S×S."""
    count, side = len(ids), ids.shape[1] // 2
    share = halved((ids > 0).float())
    first = ids[:, ::2, ::2]
    touched = ids[:, 1::2, ::2].maximum(ids[:, ::2, 1::2]).maximum(ids[:, 1::2, 1::2])
    owner = torch.where(first > 0, first, touched)
    is_nucleus, line = owner > 0, torch.arange(side, device=ids.device)
    # Background is spread over spare bins, or its additions would queue on one.
    bins = torch.where(is_nucleus, owner, 2 * MAX_IDS + line).flatten(1)

    def per_nucleus(values: torch.Tensor) -> torch.Tensor:
        sums = torch.zeros(count, 2 * MAX_IDS + side, device=ids.device).scatter_add_(1, bins, values.flatten(1))
        return sums.gather(1, bins).view(count, side, side)

    area = per_nucleus(share).clamp(min=1e-6)
    to_x, to_y = ((per_nucleus(share * place) / area - place) * is_nucleus for place in (line, line[:, None]))
    spread = (0.4 * (area / math.pi).sqrt()).clamp(min=1.3)
    heat = torch.exp(-(to_x**2 + to_y**2) / (2 * spread**2)) * is_nucleus
    return torch.stack([share, heat, to_x / OFFSET_UNIT, to_y / OFFSET_UNIT, (first >= 0).float()], 1)
