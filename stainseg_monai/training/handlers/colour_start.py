"""Start HDGAN's generators from a linear change of colours, which training would take its first minutes to find."""

import numpy as np
import torch
from ignite.engine import Events

from stainseg_monai.networks.residual_unet import LinearSkip
from stainseg_monai.training.adversarial import AdversarialTrainer
from stainseg_monai.training.data.domains import DensityPairing

_PIXELS, _MOST_CROPS = 1_500_000, 400
_NOISE = 0.01  # keeps a direction in which a centre's colours hardly vary from being stretched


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
        for generator, sides in ((trainer.to_target, ("source", "target")), (trainer.to_source, ("target", "source"))):
            for skip in generator.modules():
                if isinstance(skip, LinearSkip):
                    skip.set_colours(*map(torch.from_numpy, linear_transfer(*map(self._colours, sides))))

    def _colours(self, side: str) -> np.ndarray:
        """Means of 4×4 pixels, so that a scanner's sharpness is not taken for contrast."""
        size = self._pairing.domains[side].crop_size // 4
        count = min(_PIXELS // (4 * size) ** 2 + 8, _MOST_CROPS)
        crops = np.stack([self._pairing.crop(side, index)[: 4 * size, : 4 * size] for index in range(count)])
        return crops.reshape(count, size, 4, size, 4, 3).mean(axis=(2, 4)).reshape(-1, 3) / 255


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
