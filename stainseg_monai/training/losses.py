"""The loss on the nuclei maps."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from stainseg_monai.nuclei.targets import ANNOTATED, CENTRE, FOREGROUND, OFFSET_X, OFFSET_Y


class NucleiLoss(nn.Module):
    """Weighted terms by name. Unannotated pixels add nothing to any of them."""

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
