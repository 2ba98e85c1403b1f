"""The features that a network's type head sees on each classed nucleus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stainseg_monai.core.grid import CELL
from stainseg_monai.core.model_spec import ModelSpec
from stainseg_monai.nuclei.augmentation import ALL_VIEWS
from stainseg_monai.training.data.classes import classed_nuclei
from stainseg_monai.training.data.fields import Field
from stainseg_monai.transforms import DecodeNucleid, RandStain, ToModelGridd

_PIXELS_PER_NUCLEUS = 12
_MOST_PER_CLASS_IN_FIELD = 60
_STAIN_STRENGTH = 0.6


@dataclass(frozen=True)
class Examples:
    """N classed nuclei of one field.

    Attributes:
        features: N×V×C×P: the head's C inputs on P of each nucleus's pixels, in V views. The first view is plain.
        classes: the index of each one's class.
        starting_types: the index of the type that the starting model gives each one, or -1 if it has no types.
        missed: how many more were classed where the model finds no nucleus.
    """

    features: torch.Tensor
    classes: np.ndarray
    starting_types: np.ndarray
    missed: int


class ExampleMaker:
    """Runs a network on loaded fields, turned, flipped and restained, and reads its features on the classed nuclei.

    Args:
        network: the starting model's network, on the device that it is to run on.
        spec: the starting model's facts.
        classes: the names to learn.
        views: how many views of each field to take, from 1 to 8.
    """

    def __init__(self, network: Any, spec: ModelSpec, classes: Sequence[str], views: int) -> None:
        self._network, self._classes, self._views = network.eval(), classes, ALL_VIEWS[:views]
        self.standardization = spec.standardization  # the fields must be loaded with it
        self._to_grid = ToModelGridd(model_mpp=spec.mpp, stride_px=spec.stride_px)
        self._decode = DecodeNucleid(thresholds=spec.thresholds, channels=spec.channels)
        self._restain = RandStain(prob=1.0, strength=_STAIN_STRENGTH)
        self._restain.set_random_state(0)
        self._random = np.random.default_rng(0)

    @torch.no_grad()
    def __call__(self, field: Field) -> Examples | None:
        """None if the field has no classed nuclei."""
        if not field["nuclei_labels"].class_names:
            return None
        item = self._to_grid({**field})
        image = torch.as_tensor(item["image"])
        batch = image[None].to(next(self._network.parameters()).device)
        item = self._decode({**item, "pred": self._network(batch)[0].cpu()})
        found, nuclei = np.asarray(item["pred"][0]), item["nuclei"]
        nucleus, classes = classed_nuclei(field, found, self._classes)
        chosen = self._thinned(np.flatnonzero(nucleus >= 0), classes)
        y, x = self._pixels_of(found, nucleus[chosen] + 1)
        grid, views = item["placement"].grid, []
        for number, view in enumerate(self._views if len(chosen) else ()):
            seen = torch.as_tensor(self._restain(image)) if number else image
            features = self._features(seen, view)
            step = image.shape[1] // features.shape[1]
            views.append(features[:, y * CELL // grid.y // step, x * CELL // grid.x // step].transpose(0, 1))
        starting = nuclei["type"][nucleus[chosen]] if "type" in nuclei.attributes else np.full(len(chosen), -1)
        stacked = torch.stack(views, dim=1).half() if views else torch.zeros(0)
        return Examples(stacked, classes[chosen], starting, int((nucleus < 0).sum()))

    def _features(self, image: torch.Tensor, view: Any) -> torch.Tensor:
        """The type head's C×h×w input for a view of the image, turned back."""
        flips = [axis for axis, is_flipped in ((1, view.flipped_y), (2, view.flipped_x)) if is_flipped]
        turned = (image.transpose(1, 2) if view.transposed else image).flip(flips)
        batch = turned[None].to(next(self._network.parameters()).device, memory_format=torch.channels_last)
        features = self._network.decoders["nuclei"].ascent.stages(self._network.encode(batch))[-2][0].cpu().flip(flips)
        return features.transpose(1, 2) if view.transposed else features

    def _thinned(self, candidates: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """A fully labelled field has far more nuclei than the head needs."""
        shuffled = self._random.permutation(candidates)
        by_class = [shuffled[classes[shuffled] == index] for index in range(len(self._classes))]
        return np.concatenate([members[:_MOST_PER_CLASS_IN_FIELD] for members in by_class])

    def _pixels_of(self, found: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows and columns, each N×P, of pixels spread evenly over each of these nuclei."""
        inside = np.flatnonzero(found)
        inside = inside[np.argsort(found.flat[inside], kind="stable")]
        first, last = (np.searchsorted(found.flat[inside], ids, side) for side in ("left", "right"))  # type: ignore[call-overload]
        shares = (np.arange(_PIXELS_PER_NUCLEUS) + 0.5) / _PIXELS_PER_NUCLEUS
        return np.divmod(inside[(first[:, None] + shares * (last - first)[:, None]).astype(np.intp)], found.shape[1])
