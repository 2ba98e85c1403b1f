"""The losses on a batch of labelled crops. Each set teaches only what it marks: outlines, points or types."""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from stainseg_monai.nuclei.targets import ANNOTATED, CENTRE, FOREGROUND, NUCLEI_CHANNEL_NAMES
from stainseg_monai.training.losses import NucleiLoss
from stainseg_monai.workflows.distillation.augmentation import BatchAugmentation
from stainseg_monai.workflows.distillation.crops import CropSampler, batch_targets, crowded
from stainseg_monai.workflows.distillation.filters import halved, highest_nearby
from stainseg_monai.workflows.distillation.imitation import Imitation
from stainseg_monai.workflows.distillation.recipe import SupervisedRecipe
from stainseg_monai.workflows.distillation.samples import Sample
from stainseg_monai.workflows.distillation.steps import weighted_mean

MAPS_MPP, CROPS_MPP = 0.5, 0.25
FIRST_TYPE = len(NUCLEI_CHANNEL_NAMES)
_FAR_FROM_POINTS_PX = 12


class Supervision:
    """Draws a batch and returns its losses by name.

    Args:
        predict: takes the disturbed crops and the index of each one's set, and gives maps at `MAPS_MPP`.
        input_mpp: the spacing that `predict` wants, which is `CROPS_MPP` or `MAPS_MPP`.
        samples: the images, of which those in the recipe's sets are used.
        recipe: the shares of the sets, and the sizes and augmentation of the crops.
        device: where the crops are made.
        imitation: adds the losses against a teacher, on every crop.
    """

    def __init__(
        self,
        predict: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
        input_mpp: float,
        samples: Sequence[Sample],
        recipe: SupervisedRecipe,
        device: torch.device,
        imitation: Imitation | None = None,
    ) -> None:
        self._imitation = imitation
        self._predict, self._reduction, self._recipe = predict, round(input_mpp / CROPS_MPP), recipe
        self._sampler, self._nuclei_loss = CropSampler(samples, recipe.shares, device), NucleiLoss(dice=0.5)
        self._augmentation = BatchAugmentation(device, input_mpp, recipe.strength)

    def __call__(self) -> dict[str, torch.Tensor]:
        crops = self._sampler(self._recipe.batch_size, self._recipe.crop_size, CROPS_MPP, self._reduction == 1)
        crops = crowded(crops, self._recipe.crowding)
        image, is_covered = self._augmentation.with_glass(crops.image if self._reduction == 1 else halved(crops.image))
        is_bare = ~functional.interpolate(is_covered.byte(), scale_factor=self._reduction)[:, 0].bool()
        targets = batch_targets(crops.ids * is_bare)
        types, is_pointed = (plane[:, ::2, ::2] * is_bare[:, ::2, ::2] for plane in (crops.types, crops.is_pointed))
        maps = self._predict(self._augmentation(self._augmentation.with_pale_nuclei(image, targets)), crops.set_index)
        # The centre map lets large and small nuclei count alike; a type map without outlines has no such map.
        weight = torch.where(targets[:, ANNOTATED] > 0, targets[:, CENTRE], 0.2 + 0.8 * is_pointed) * (types > 0)
        own_type = maps[:, FIRST_TYPE:].softmax(1).gather(1, (types - 1).clamp(min=0)[:, None])[:, 0]
        return {
            **(self._imitation(maps, image, is_covered, types > 0) if self._imitation else {}),
            **self._nuclei_loss(maps[:, :FIRST_TYPE], targets),
            "points": point_loss(maps, types > 0, is_pointed & (targets[:, ANNOTATED] == 0)),
            # The floor keeps a mistyped nucleus from dominating.
            "types": self._recipe.type_weight * weighted_mean(-(own_type + 0.01).log(), weight),
        }


def point_loss(maps: torch.Tensor, is_marked: torch.Tensor, is_pointed: torch.Tensor) -> torch.Tensor:
    """A nucleus and its centre lie near each point, and none lies far from all. Clicks are inexact, so it is slack."""
    logits, at_point = maps[:, FOREGROUND : CENTRE + 1], (is_marked & is_pointed).float()
    nearby = highest_nearby(highest_nearby(logits))  # within two pixels
    # Beyond the crop or the image there may be points that cannot be seen. Blocks of 4×4 are exact enough.
    blocks, reach = functional.max_pool2d((is_marked | ~is_pointed).float()[:, None], 4), _FAR_FROM_POINTS_PX // 4
    near = functional.max_pool2d(functional.pad(blocks, [reach] * 4, value=1), 2 * reach + 1, 1)
    is_far = 1 - functional.interpolate(near, scale_factor=4)[:, 0]
    missed = weighted_mean(functional.softplus(-nearby).sum(1), at_point)
    return 0.04 * missed + 0.08 * weighted_mean(functional.softplus(logits).sum(1), is_far)
