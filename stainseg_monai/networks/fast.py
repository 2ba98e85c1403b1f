"""The compact network behind `fast`."""

from collections.abc import Sequence

import torch
from torch import nn

from stainseg_monai.networks.blocks import Residual, conv_norm, conv_norm_relu, conv_stack, subpixel_head
from stainseg_monai.nuclei.targets import NUCLEI_CHANNELS


class FastNet(nn.Module):
    """A U-Net over 1/2, 1/4 and 1/8 of the input's size, with additive skips.

    No layer works at full size, where narrow convolutions wait on memory: the first one strides,
    and the last one predicts 2×2 pixels at a time.
    """

    def __init__(self, widths: Sequence[int] = (32, 64, 96)) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.encode_fine = nn.Sequential(conv_norm_relu(3, fine, 4, stride=2), conv_stack(fine, 1))
        self.encode_middle = nn.Sequential(conv_norm_relu(fine, middle, stride=2), Residual(middle))
        self.encode_coarse = nn.Sequential(conv_norm_relu(middle, coarse, stride=2), Residual(coarse), Residual(coarse))
        self.lift_coarse = nn.Sequential(conv_norm(coarse, middle, 1), nn.Upsample(scale_factor=2.0))
        self.decode_middle = conv_stack(middle, 1)
        self.lift_middle = nn.Sequential(conv_norm(middle, fine, 1), nn.Upsample(scale_factor=2.0))
        self.decode_fine = conv_stack(fine, 1)
        self.head = subpixel_head(fine, NUCLEI_CHANNELS, scale=2)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.encode_fine(image - 0.7)  # so that zero padding looks like tissue of middling brightness
        middle = self.encode_middle(fine)
        middle = self.decode_middle(middle + self.lift_coarse(self.encode_coarse(middle)))
        return self.head(self.decode_fine(fine + self.lift_middle(middle)))
