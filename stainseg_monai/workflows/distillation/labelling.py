"""Train the labeller on outlines, points and types, and have it label a bank of crops."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

from stainseg_monai.networks.labeller import Labeller
from stainseg_monai.nuclei.targets import (
    ANNOTATED,
    CENTRE,
    FOREGROUND,
    NUCLEI_CHANNEL_NAMES,
    OFFSET_UNIT,
    OFFSET_X,
    OFFSET_Y,
)
from stainseg_monai.training.losses import NucleiLoss
from stainseg_monai.workflows.distillation.augmentation import BatchAugmentation
from stainseg_monai.workflows.distillation.crops import CropSampler, batch_targets
from stainseg_monai.workflows.distillation.recipe import BankRecipe, LabellerRecipe
from stainseg_monai.workflows.distillation.samples import Sample
from stainseg_monai.workflows.distillation.steps import fit, forward, replayable, weighted_mean

LABELLER_MPP = 0.25
FIRST_TYPE = len(NUCLEI_CHANNEL_NAMES)
TYPE_STRIDE = 4  # of the fast network's type head
_COMMON_SHARE = 0.3
_ENCODER_RATE = 0.3  # of the decoder's, to keep what ImageNet taught
_POINT_SLACK_PX, _FAR_FROM_POINTS_PX = 2, 12


class Bank(NamedTuple):
    """Undisturbed crops at the fast network's spacing, with the labeller's maps."""

    images: torch.Tensor  # N×3×S×S uint8
    maps: torch.Tensor  # N×4×S×S: probabilities of nucleus and centre, and the offsets
    types: torch.Tensor  # N×T×(S/4)×(S/4): probabilities, times the share of the pixel that nuclei cover


def train_labeller(labeller: Labeller, samples: Sequence[Sample], recipe: LabellerRecipe) -> int:
    """Each set teaches only what it marks. Returns the steps taken."""
    device = next(labeller.parameters()).device
    sampler, nuclei_loss = CropSampler(samples, recipe.shares, device), NucleiLoss(dice=0.5)
    augmentation = BatchAugmentation(device, LABELLER_MPP, recipe.strength)

    def losses() -> dict[str, torch.Tensor]:
        crops = sampler(recipe.batch_size, recipe.crop_size, LABELLER_MPP)
        image, is_covered = augmentation.with_glass(crops.image)
        targets = batch_targets(crops.ids * ~is_covered[:, 0])
        types, is_pointed = ((plane * ~is_covered[:, 0])[:, ::2, ::2] for plane in (crops.types, crops.is_pointed))
        habit = (1 + crops.set_index) * (torch.rand(recipe.batch_size, device=device) > _COMMON_SHARE)
        maps = forward(labeller, augmentation(augmentation.with_pale_nuclei(image, targets)), habit)
        # The centre map lets large and small nuclei count alike; a type map without outlines has no such map.
        weight = torch.where(targets[:, ANNOTATED] > 0, targets[:, CENTRE], 0.2 + 0.8 * is_pointed) * (types > 0)
        own_type = maps[:, FIRST_TYPE:].softmax(1).gather(1, (types - 1).clamp(min=0)[:, None])[:, 0]
        return {
            **nuclei_loss(maps[:, :FIRST_TYPE], targets),
            "points": point_loss(maps, types > 0, is_pointed),
            # The floor keeps a mistyped nucleus from dominating.
            "types": 0.5 * weighted_mean(-(own_type + 0.01).log(), weight),
        }

    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in labeller.named_parameters():
        rate = recipe.learning_rate * (_ENCODER_RATE if name.startswith("encoder") else 1)
        groups.setdefault((rate, 0.05 * (parameter.ndim > 1)), []).append(parameter)
    settings = [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
    on_gpu = device.type == "cuda"
    optimizer = torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=on_gpu, capturable=on_gpu)
    return fit(labeller, optimizer, losses, recipe.seconds)


def point_loss(maps: torch.Tensor, is_marked: torch.Tensor, is_pointed: torch.Tensor) -> torch.Tensor:
    """A nucleus and its centre lie near each point, and none lies far from all. Clicks are inexact, so it is slack."""
    logits, at_point = maps[:, FOREGROUND : CENTRE + 1], (is_marked & is_pointed).float()
    nearby = functional.max_pool2d(logits, 2 * _POINT_SLACK_PX + 1, 1, _POINT_SLACK_PX)
    # Beyond the crop or the image there may be points that cannot be seen.
    near = functional.pad((is_marked | ~is_pointed).float()[:, None], [_FAR_FROM_POINTS_PX] * 4, value=1)
    span = 2 * _FAR_FROM_POINTS_PX + 1
    near = functional.max_pool2d(functional.max_pool2d(near, (span, 1), 1), (1, span), 1)[:, 0]
    missed = weighted_mean(functional.softplus(-nearby).sum(1), at_point)
    return 0.04 * missed + 0.08 * weighted_mean(functional.softplus(logits).sum(1), 1 - near)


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
        image = sampler(recipe.batch_size, 2 * recipe.crop_size, LABELLER_MPP).image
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
