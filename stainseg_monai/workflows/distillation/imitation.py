"""Learn a finished model's maps. It sees each crop undisturbed, so it also teaches that the stain changes nothing."""

from collections.abc import Callable

import numpy as np
import torch

from stainseg_monai.analysis.model import Model
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.options import Options
from stainseg_monai.networks.loading import load_network
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND, NUCLEI_CHANNEL_NAMES
from stainseg_monai.training.losses import NucleiLoss
from stainseg_monai.workflows.distillation.steps import forward, weighted_mean

_FIRST_TYPE = len(NUCLEI_CHANNEL_NAMES)
_TYPE_WEIGHT = 0.1


class Imitation:
    """The losses against a teacher that has the fast network's spacing and channels."""

    def __init__(self, teacher: Bundle, device: torch.device) -> None:
        self._teacher = _in_integers(teacher) if device.type == "cpu" else _on_device(teacher, device)
        self._nuclei_loss = NucleiLoss(dice=0.0)

    def __call__(
        self, maps: torch.Tensor, clean: torch.Tensor, is_covered: torch.Tensor, is_typed: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """`maps` are the student's, of disturbed copies of `clean`. No nucleus lies where glass `is_covered`."""
        with torch.no_grad():
            taught = self._teacher(clean)
        chances = taught[:, : CENTRE + 1].sigmoid() * ~is_covered
        targets = torch.cat([chances, taught[:, CENTRE + 1 : _FIRST_TYPE], torch.ones_like(chances[:, :1])], 1)
        outlines = torch.stack(list(self._nuclei_loss(maps[:, :_FIRST_TYPE], targets).values())).sum()
        types = -(taught[:, _FIRST_TYPE:, ::2, ::2].softmax(1) * maps[:, _FIRST_TYPE:, ::2, ::2].log_softmax(1)).sum(1)
        untyped_nuclei = (chances[:, FOREGROUND] * ~is_typed)[:, ::2, ::2]
        return {"taught_outlines": outlines, "taught_types": _TYPE_WEIGHT * weighted_mean(types, untyped_nuclei)}


def _in_integers(teacher: Bundle) -> Callable[[torch.Tensor], torch.Tensor]:
    model = Model(teacher, Options(device="cpu", workers=1))

    def predict(images: torch.Tensor) -> torch.Tensor:
        pixels = images.mul(255).round().byte().permute(0, 2, 3, 1).numpy()
        return torch.from_numpy(np.stack([model.infer(rgb) for rgb in pixels]))

    return predict


def _on_device(teacher: Bundle, device: torch.device) -> Callable[[torch.Tensor], torch.Tensor]:
    network = load_network(teacher).to(device).eval()
    return lambda images: forward(network, images)
