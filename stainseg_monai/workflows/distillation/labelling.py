"""Train the labeller on outlines, points and types, and have it label a bank of crops."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

from stainseg_monai.networks.labeller import Labeller
from stainseg_monai.nuclei.targets import (
    CENTRE,
    FOREGROUND,
    OFFSET_UNIT,
    OFFSET_X,
    OFFSET_Y,
)
from stainseg_monai.workflows.distillation.crops import CropSampler
from stainseg_monai.workflows.distillation.recipe import BankRecipe, LabellerRecipe
from stainseg_monai.workflows.distillation.samples import Sample
from stainseg_monai.workflows.distillation.steps import fit, forward, replayable
from stainseg_monai.workflows.distillation.supervision import CROPS_MPP, FIRST_TYPE, Supervision

TYPE_STRIDE = 4  # of the fast network's type head
_COMMON_SHARE = 0.3
_ENCODER_RATE = 0.3  # of the decoder's, to keep what ImageNet taught


class Bank(NamedTuple):
    """Undisturbed crops at the fast network's spacing, with the labeller's maps."""

    images: torch.Tensor  # N×3×S×S uint8
    maps: torch.Tensor  # N×4×S×S: probabilities of nucleus and centre, and the offsets
    types: torch.Tensor  # N×T×(S/4)×(S/4): probabilities, times the share of the pixel that nuclei cover


def train_labeller(labeller: Labeller, samples: Sequence[Sample], recipe: LabellerRecipe) -> int:
    """Returns the steps taken."""
    device = next(labeller.parameters()).device

    def predict(image: torch.Tensor, set_index: torch.Tensor) -> torch.Tensor:
        habit = (1 + set_index) * (torch.rand(len(image), device=device) > _COMMON_SHARE)
        return forward(labeller, image, habit)

    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in labeller.named_parameters():
        rate = recipe.learning_rate * (_ENCODER_RATE if name.startswith("encoder") else 1)
        groups.setdefault((rate, 0.05 * (parameter.ndim > 1)), []).append(parameter)
    settings = [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
    on_gpu = device.type == "cuda"
    optimizer = torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=on_gpu, capturable=on_gpu)
    return fit(labeller, optimizer, Supervision(predict, CROPS_MPP, samples, recipe, device), recipe.seconds)


def labeller_maps(labeller: Labeller, image: torch.Tensor, habits: Sequence[int]) -> torch.Tensor:
    """Probabilities and offsets, as the mean over `habits`. Every second habit sees the image turned half round."""
    views = []
    for turn, habit in enumerate(habits):
        axes = (2, 3) if turn % 2 else ()
        maps = forward(labeller, image.flip(axes), torch.full((len(image),), habit, device=image.device)).flip(axes)
        offsets = maps[:, OFFSET_X : OFFSET_Y + 1] * (-1 if axes else 1)
        views.append(torch.cat([maps[:, : CENTRE + 1].sigmoid(), offsets, maps[:, FIRST_TYPE:].softmax(1)], 1))
    return torch.stack(views).mean(0)


@torch.no_grad()
def label_bank(labeller: Labeller, samples: Sequence[Sample], recipe: BankRecipe, habits: Sequence[str]) -> Bank:
    device = next(labeller.parameters()).device
    sampler, chosen = CropSampler(samples, recipe.shares, device), [habits.index(name) for name in recipe.habits]

    def label() -> Bank:
        image = sampler(recipe.batch_size, 2 * recipe.crop_size, CROPS_MPP).image
        maps = labeller_maps(labeller, image, chosen)
        types = functional.avg_pool2d(_types_at_centres(maps) * maps[:, FOREGROUND, None], TYPE_STRIDE)
        return Bank(functional.avg_pool2d(image, 2).mul(255).round().byte(), maps[:, :FIRST_TYPE].half(), types.half())

    replay, batches = replayable(label, device), max(1, recipe.crops // recipe.batch_size)
    parts = [torch.empty(batches, *part.shape, dtype=part.dtype, device=device) for part in replay()]
    for index in range(batches):
        for whole, part in zip(parts, replay(), strict=True):
            whole[index] = part
    return Bank(*(whole.flatten(0, 1) for whole in parts))


def _types_at_centres(maps: torch.Tensor) -> torch.Tensor:
    """Each pixel takes the types of the place that it points to, since points teach types at centres only."""
    side = maps.shape[-1]
    line = torch.arange(side, device=maps.device)
    x = (line + maps[:, OFFSET_X] * OFFSET_UNIT).round().long().clamp(0, side - 1)
    y = (line[:, None] + maps[:, OFFSET_Y] * OFFSET_UNIT).round().long().clamp(0, side - 1)
    types = maps[:, FIRST_TYPE:]
    return types.flatten(2).gather(2, (y * side + x).flatten(1)[:, None].expand(-1, types.shape[1], -1)).view_as(types)
