"""Discriminators return a list of logit maps, one for each scale at which they judge."""

import torch
from monai.networks.nets import PatchDiscriminator
from torch import nn

from stainseg_monai.transforms.gradients import SobelChannels


class PatchGAN(nn.Module):
    """Judges patches of B×3×H×W images. It has no normalization, which would take away the colours that it judges.

    Args:
        width: the channels of its first layer.
        layers: the number of strided layers after the first.
        channels: those of its input.
    """

    def __init__(self, width: int = 24, layers: int = 2, channels: int = 3) -> None:
        super().__init__()
        self.patches = PatchDiscriminator(2, width, in_channels=channels, num_layers_d=layers, norm=None, bias=True)  # type: ignore[arg-type]
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.2)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return [self.patches(2 * image - 1)[-1].float()]


class GradientGuided(nn.Module):
    """HDGAN's discriminator: one PatchGAN for the image, one for the image at half its size, and so on.

    Args:
        width: as for `PatchGAN`.
        layers: as for `PatchGAN`.
        scales: the number of PatchGANs.
        gradients: whether each also sees the Sobel gradients at its own scale.
    """

    def __init__(self, width: int = 16, layers: int = 2, scales: int = 3, gradients: bool = True) -> None:
        super().__init__()
        self.guide = SobelChannels(gain=8.0) if gradients else nn.Identity()
        self.scales = nn.ModuleList(PatchGAN(width, layers, 6 if gradients else 3) for _ in range(scales))

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return [
            judge(self.guide(nn.functional.avg_pool2d(image, 2**level) if level else image))[0]
            for level, judge in enumerate(self.scales)
        ]
