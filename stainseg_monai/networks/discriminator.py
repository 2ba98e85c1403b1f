"""Discriminators return a list of logit maps, one for each scale at which they judge."""

import torch
from monai.networks.nets import PatchDiscriminator
from torch import nn


class PatchGAN(nn.Module):
    """Without normalization, which would take away the very colours that it is to judge."""

    def __init__(self, width: int = 24, layers: int = 2) -> None:
        super().__init__()
        self.patches = PatchDiscriminator(2, width, in_channels=3, num_layers_d=layers, norm=None, bias=True)  # type: ignore[arg-type]
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.2)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return [self.patches(2 * image - 1)[-1].float()]
