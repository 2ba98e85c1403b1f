"""The decoders. Each takes the image and its encoder's features, and names the channels that it returns."""

from collections.abc import Sequence

import torch
from torch import nn

from stainseg_monai.networks.unet import Ascent
from stainseg_monai.nuclei.targets import NUCLEI_CHANNEL_NAMES


class NucleiDecoder(nn.Module):
    channel_names = NUCLEI_CHANNEL_NAMES

    def __init__(self, widths: Sequence[int], skips: str = "plain", convs: int = 1) -> None:
        super().__init__()
        self.ascent = Ascent(widths, skips, convs)
        # Each half-size pixel predicts 2×2 pixels of every map.
        self.head = nn.Sequential(nn.Conv2d(widths[0], 4 * len(self.channel_names), 3, padding=1), nn.PixelShuffle(2))

    def forward(self, image: torch.Tensor, features: list[torch.Tensor]) -> torch.Tensor:
        return self.head(self.ascent(features))


class StainDecoder(nn.Module):
    """Predicts a gain and an offset for each colour at each place. Both start at zero: the identity."""

    channel_names = ("red", "green", "blue")

    def __init__(self, widths: Sequence[int], skips: str = "plain", convs: int = 1) -> None:
        super().__init__()
        self.ascent = Ascent(widths, skips, convs)
        self.head = nn.Conv2d(widths[0], 6, 1)
        self.upsample = nn.Upsample(scale_factor=2.0, mode="bilinear")
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, image: torch.Tensor, features: list[torch.Tensor]) -> torch.Tensor:
        change = self.upsample(self.head(self.ascent(features)).float())
        # Scaled down, as a step that suits logits is a large one for a colour.
        return image + 0.25 * (change[:, :3] * (1 - image) + change[:, 3:])
