"""The losses on the nuclei maps and on the types."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from stainseg_monai.nuclei.targets import ANNOTATED, CENTRE, FOREGROUND, NUCLEI_CHANNEL_NAMES, OFFSET_X, OFFSET_Y

_TYPES = slice(len(NUCLEI_CHANNEL_NAMES), None)


class NucleiLoss(nn.Module):
    """The loss on the four nuclei maps, as weighted terms by name. Unannotated pixels add nothing to any of them.

    It takes a network's B×C×H×W output and the B×5×H×W targets of `NucleiTargetsd`.

    Args:
        bce: the weight of the foreground's cross-entropy.
        dice: the weight of its Dice loss.
        centre: the weight of the centre map's cross-entropy.
        offset: the weight of the offsets' absolute error.
    """

    def __init__(self, bce: float = 1.0, dice: float = 1.0, centre: float = 4.0, offset: float = 2.0) -> None:
        super().__init__()
        self.weights = {"bce": bce, "dice": dice, "centre": centre, "offset": offset}

    def forward(self, maps: torch.Tensor, targets: torch.Tensor) -> dict[str, torch.Tensor]:
        planes = maps.to(torch.float32, memory_format=torch.contiguous_format).unbind(1)
        annotated = targets[:, ANNOTATED]
        nuclei = targets[:, FOREGROUND] * annotated
        found = planes[FOREGROUND].sigmoid() * annotated

        def cross_entropy(channel: int) -> torch.Tensor:
            total = binary_cross_entropy_with_logits(planes[channel], targets[:, channel], annotated, reduction="sum")
            return total / annotated.sum().clamp(min=1)

        offset_error = sum((planes[channel] - targets[:, channel]).abs() for channel in (OFFSET_X, OFFSET_Y))
        terms = {
            "bce": cross_entropy(FOREGROUND),
            "dice": 1 - (2 * (found * nuclei).sum() + 1) / (found.sum() + nuclei.sum() + 1),
            "centre": cross_entropy(CENTRE),
            "offset": (offset_error * nuclei).sum() / nuclei.sum().clamp(min=1),
        }
        return {name: self.weights[name] * term for name, term in terms.items()}


class TypeLoss(nn.Module):
    """The loss on the types, as weighted terms by name. It has none for a network without types.

    Args:
        labelled: the weight of the cross-entropy on classed pixels. Rare classes count for more.
        kept: the weight of the divergence from the starting model's types, on the nuclei that have no class.
    """

    def __init__(self, labelled: float = 0.5, kept: float = 2.0) -> None:
        super().__init__()
        self.weights = {"types": labelled, "types_kept": kept}

    def forward(
        self, maps: torch.Tensor, types: torch.Tensor, starting_maps: torch.Tensor | None = None
    ) -> dict[str, torch.Tensor]:
        """`maps` and `starting_maps` are nuclei decoders' B×C×H×W outputs. `types` is B×H×W, from 1; 0 is no class."""
        if not (count := maps[:, _TYPES].shape[1]):
            return {}
        logs = maps[:, _TYPES].to(torch.float32, memory_format=torch.contiguous_format).log_softmax(dim=1)
        types = types.long()
        weight = (torch.bincount(types.flatten(), minlength=count + 1).clamp(min=1) ** -0.5)[types] * (types > 0)
        terms = {"types": _weighted_mean(-logs.gather(1, (types[:, None] - 1).clamp(min=0))[:, 0], weight)}
        if starting_maps is not None:
            wanted = starting_maps[:, _TYPES].contiguous().log_softmax(dim=1)
            on_nuclei = torch.maximum(starting_maps[:, FOREGROUND], maps[:, FOREGROUND].detach().float()).sigmoid()
            terms["types_kept"] = _weighted_mean((wanted.exp() * (wanted - logs)).sum(dim=1), on_nuclei * (types == 0))
        return {name: self.weights[name] * term for name, term in terms.items()}


def _weighted_mean(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
