"""Train the fast network: on the bank's maps, from strongly disturbed copies of its crops, or on the labels."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn
from torch.nn import functional

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND, OFFSET_X, OFFSET_Y
from stainseg_monai.training.losses import NucleiLoss
from stainseg_monai.training.optimizers import Muon
from stainseg_monai.workflows.distillation.augmentation import BatchAugmentation
from stainseg_monai.workflows.distillation.crops import CropSampler
from stainseg_monai.workflows.distillation.imitation import Imitation
from stainseg_monai.workflows.distillation.labelling import TYPE_STRIDE, Bank
from stainseg_monai.workflows.distillation.recipe import TeachingRecipe, TuningRecipe
from stainseg_monai.workflows.distillation.samples import Sample
from stainseg_monai.workflows.distillation.steps import fit, forward
from stainseg_monai.workflows.distillation.supervision import FIRST_TYPE, MAPS_MPP, Supervision

_CROPS_FOR_RANGES = 64
_CENTRE_LOGIT_AT_RIM = -2.5


def teach(network: nn.Module, bank: Bank, recipe: TeachingRecipe) -> int:
    """Returns the steps taken."""
    device = bank.images.device
    augmentation, nuclei_loss = BatchAugmentation(device, MAPS_MPP, recipe.strength), NucleiLoss(dice=0.0)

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

    return fit(network, _optimizer(network, recipe.learning_rate), losses, recipe.seconds)


def tune(network: nn.Module, samples: Sequence[Sample], recipe: TuningRecipe) -> int:
    """Train on the labels themselves, which a CPU can afford. Returns the steps taken."""
    device = next(network.parameters()).device
    imitation = Imitation(Bundle.find(recipe.teacher), device) if recipe.teacher else None
    losses = Supervision(lambda image, _: forward(network, image), MAPS_MPP, samples, recipe, device, imitation)
    return fit(network, _optimizer(network, recipe.learning_rate), losses, recipe.seconds)


def mix_in(network: nn.Module, weights: Mapping[str, torch.Tensor], share: float) -> None:
    """Move the network that share of the way to `weights`. A short run ends noisy, and forgets; this undoes some."""
    for name, own in network.state_dict().items():
        if name in weights and own.is_floating_point():
            own.lerp_(weights[name].to(own.device), share)


@torch.no_grad()
def add_centres_to_foreground(network: nn.Module, share: float) -> None:
    """Add that share of the centre's logit to the foreground's, in the last layer's weights, so at no cost.

    A faint nucleus then passes the threshold in its middle, and the outline of a plain one stays tight.
    """
    head = network.get_submodule("decoders.nuclei.head.0")
    assert isinstance(head, nn.Conv2d) and head.bias is not None
    weight, bias = head.weight.unflatten(0, (FIRST_TYPE, -1)), head.bias.view(FIRST_TYPE, -1)
    weight[FOREGROUND] += share * weight[CENTRE]
    bias[FOREGROUND] += share * (bias[CENTRE] - _CENTRE_LOGIT_AT_RIM)


def _optimizer(network: nn.Module, learning_rate: float) -> Muon:
    on_gpu = next(network.parameters()).is_cuda
    return Muon(network.parameters(), learning_rate, narrowest=16, fused=on_gpu, capturable=on_gpu)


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


def crops_for_ranges(samples: Sequence[Sample]) -> torch.Tensor:
    """Disturbed crops of every set, on the CPU, from which the ranges of 8-bit integers are taken."""
    cpu, shares = torch.device("cpu"), dict.fromkeys((sample.set_name for sample in samples), 1.0)
    return BatchAugmentation(cpu, MAPS_MPP)(CropSampler(samples, shares, cpu)(_CROPS_FOR_RANGES, 128, MAPS_MPP).image)
