"""Teach a small network to give the bank's maps from strongly disturbed copies of its crops."""

import torch
from torch import nn
from torch.nn import functional

from stainseg_monai.nuclei.targets import CENTRE, OFFSET_X, OFFSET_Y
from stainseg_monai.training.losses import NucleiLoss
from stainseg_monai.training.optimizers import Muon
from stainseg_monai.workflows.distillation.augmentation import BatchAugmentation
from stainseg_monai.workflows.distillation.labelling import FIRST_TYPE, LABELLER_MPP, TYPE_STRIDE, Bank
from stainseg_monai.workflows.distillation.recipe import NetworkRecipe
from stainseg_monai.workflows.distillation.steps import fit, forward

_CROPS_FOR_RANGES = 64


def teach(network: nn.Module, bank: Bank, recipe: NetworkRecipe) -> int:
    """Returns the steps taken."""
    device = bank.images.device
    augmentation, nuclei_loss = BatchAugmentation(device, 2 * LABELLER_MPP, recipe.strength), NucleiLoss(dice=0.0)

    def losses() -> dict[str, torch.Tensor]:
        which = torch.randint(len(bank.images), (recipe.batch_size,), device=device)
        image, targets, types = flipped(Bank(*(part[which].float() for part in bank)))
        image, is_covered = augmentation.with_glass(augmentation.with_pale_nuclei(image / 255, targets))
        targets = torch.cat([targets * ~is_covered, torch.ones_like(targets[:, :1])], 1)
        types = types * (1 - functional.max_pool2d(is_covered.float(), TYPE_STRIDE))
        maps = forward(network, augmentation(image))
        log_chances = maps[:, FIRST_TYPE:, ::TYPE_STRIDE, ::TYPE_STRIDE].log_softmax(1)
        typed = -(types * log_chances).sum() / types.sum().clamp(min=1)
        return {**nuclei_loss(maps[:, :FIRST_TYPE], targets), "types": recipe.type_weight * typed}

    on_gpu = device.type == "cuda"
    optimizer = Muon(network.parameters(), recipe.learning_rate, fused=on_gpu, capturable=on_gpu)
    return fit(network, optimizer, losses, recipe.seconds)


def flipped(batch: Bank) -> Bank:
    """The quarters of a batch: as it is, mirrored, transposed, and both. The offsets turn with the maps."""
    quarters = []
    for index, (image, maps, types) in enumerate(zip(*(part.chunk(4) for part in batch), strict=True)):
        x, y = maps[:, OFFSET_X, None], maps[:, OFFSET_Y, None]
        if index & 1:
            image, maps, types, x, y = (part.flip(3) for part in (image, maps, types, -x, y))
        if index & 2:
            image, maps, types, x, y = (part.mT for part in (image, maps, types, y, x))
        quarters.append((image, torch.cat([maps[:, : CENTRE + 1], x, y], 1), types))
    return Bank(*(torch.cat(parts) for parts in zip(*quarters, strict=True)))


def crops_for_ranges(bank: Bank) -> torch.Tensor:
    """Disturbed crops on the CPU, from which the ranges of 8-bit integers are taken."""
    images = bank.images[:_CROPS_FOR_RANGES].cpu() / 255
    return BatchAugmentation(images.device, 2 * LABELLER_MPP)(images)
