"""Start HDGAN's generators from a linear change of colour and focus, which training is slow to find."""

from typing import NamedTuple

import numpy as np
import torch
from ignite.engine import Events

from stainseg_monai.networks.residual_unet import LinearSkip
from stainseg_monai.training.adversarial import AdversarialTrainer
from stainseg_monai.training.data.domains import DensityPairing
from stainseg_monai.transforms.gradients import edge_strength
from stainseg_monai.transforms.layout import to_channels

_PIXELS, _MOST_CROPS, _THINNING = 1_500_000, 400, 3
_SHARPENINGS = (-1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5)  # more would mostly raise the noise
_PALE_SPAN = 0.1  # the least range of green over which the tint of the glass comes in
_NOISE = 0.02  # keeps a direction in which a centre's colours hardly vary from being stretched


class _Look(NamedTuple):
    """A centre's B×3×H×W crops and the colour of its glass, from 0 to 1."""

    crops: torch.Tensor
    glass: torch.Tensor


class ColourStart:
    """Sets each generator's linear skip, if it has one, before the first step and after the identity was validated.

    Args:
        pairing: draws crops of the two centres, in like shares of sparse and dense tissue.
    """

    def __init__(self, pairing: DensityPairing) -> None:
        self._pairing = pairing

    def attach(self, trainer: AdversarialTrainer) -> None:
        trainer.add_event_handler(Events.ITERATION_STARTED(once=1), self._start)

    def _start(self, trainer: AdversarialTrainer) -> None:
        if not any(isinstance(part, LinearSkip) for part in trainer.to_target.modules()):
            return
        source, target = (
            _Look(self._crops(side).to(trainer.state.device), torch.tensor(domain.glass / 255))
            for side, domain in self._pairing.domains.items()
        )
        for generator, before, after in ((trainer.to_target, source, target), (trainer.to_source, target, source)):
            for skip in generator.modules():
                if isinstance(skip, LinearSkip):
                    _fit(skip, before, after)

    def _crops(self, side: str) -> torch.Tensor:
        count = min(_PIXELS // self._pairing.domains[side].crop_size ** 2 + 8, _MOST_CROPS)
        return torch.from_numpy(np.stack([to_channels(self._pairing.crop(side, index)) for index in range(count)]))


@torch.no_grad()
def _fit(skip: LinearSkip, before: _Look, after: _Look) -> None:
    """Match the colours, take glass to glass, and then soften or sharpen until the edges are as steep."""
    colours = _colours(before.crops)
    matrix, offset = map(torch.from_numpy, linear_transfer(colours, _colours(after.crops)))
    skip.pale_from.fill_(min((colours[:, 1].mean() + before.glass[1].item()) / 2, before.glass[1].item() - _PALE_SPAN))
    usual, of_glass = skip.paleness(before.crops).mean().item(), before.glass[1].item() - skip.pale_from.item()
    tint = (after.glass - matrix @ before.glass - offset) / max(of_glass - usual, _PALE_SPAN / 2)
    skip.tint.copy_(tint)
    offset -= usual * tint  # the mean colour stays matched

    wanted, misses = edge_strength(after.crops[::_THINNING]).mean().item(), {}
    for sharpening in _SHARPENINGS:
        skip.start_from(matrix, offset, sharpening)
        misses[sharpening] = abs(edge_strength(skip(before.crops[::_THINNING]).clamp(0, 1)).mean().item() - wanted)
    skip.start_from(matrix, offset, min(misses, key=misses.__getitem__))


def _colours(crops: torch.Tensor) -> np.ndarray:
    """N×3 means of 4×4 pixels, so that a scanner's sharpness is not taken for contrast."""
    return torch.nn.functional.avg_pool2d(crops, 4).movedim(1, -1).reshape(-1, 3).double().cpu().numpy()


def linear_transfer(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and offset that give N×3 `source` colours the mean and covariance of `target`, and move them least."""
    ours, theirs = (np.cov(colours.T) + _NOISE**2 * np.eye(3) for colours in (source, target))
    root = _square_root(ours)
    inverse = np.linalg.inv(root)
    matrix = inverse @ _square_root(root @ theirs @ root) @ inverse
    return matrix, target.mean(axis=0) - matrix @ source.mean(axis=0)


def _square_root(covariance: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(values) @ vectors.T
