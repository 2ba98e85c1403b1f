"""The decoders. Each takes the image and its encoder's features, and names the channels that it returns."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from stainseg_monai.networks.blocks import conv_norm_relu
from stainseg_monai.networks.unet import Ascent
from stainseg_monai.nuclei.targets import NUCLEI_CHANNEL_NAMES


class NucleiDecoder(nn.Module):
    """Gives the four maps of nuclei, and then a logit for each of `types`."""

    def __init__(self, widths: Sequence[int], skips: str = "plain", convs: int = 1, types: Sequence[str] = ()) -> None:
        super().__init__()
        self.channel_names = [*NUCLEI_CHANNEL_NAMES, *(f"type:{name}" for name in types)]
        self.ascent = Ascent(widths, skips, convs)
        # Each half-size pixel predicts 2×2 pixels of every map.
        self.head = nn.Sequential(nn.Conv2d(widths[0], 4 * len(NUCLEI_CHANNEL_NAMES), 3, padding=1), nn.PixelShuffle(2))
        self.types = _type_head(widths[1], len(types)) if types else None

    def forward(self, image: torch.Tensor, features: list[torch.Tensor]) -> torch.Tensor:
        stages = self.ascent.stages(features)
        maps = self.head(stages[-1])
        if self.types is not None:
            maps = torch.cat([maps, self.types(stages[-2])], dim=1)
        return maps


def _type_head(channels: int, count: int) -> nn.Sequential:
    """Works at a quarter of the input's size, where a nucleus still covers several pixels."""
    return nn.Sequential(
        conv_norm_relu(channels, channels, 1), nn.Conv2d(channels, count, 1), nn.Upsample(scale_factor=4.0)
    )


class _LocalColours(nn.Module):
    """A skip from the image itself, as an encoder that learns nuclei learns to ignore the stain.

    It sees each place's colour, and the mean and the darkest colour within about 25 pixels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean = nn.AvgPool2d(13, stride=1, padding=6, count_include_pad=False)
        self.peak = nn.Sequential(nn.MaxPool2d(7, stride=1, padding=3), nn.AvgPool2d(7, 1, 3, count_include_pad=False))
        self.upsample = nn.Upsample(scale_factor=2.0, mode="bilinear")
        self.mix = nn.Sequential(nn.Conv2d(9, 32, 1), nn.ReLU(), nn.Conv2d(32, channels, 1), nn.ReLU())
        self.gains: torch.Tensor
        # Hue gets more gain than darkness, which would otherwise drown it.
        self.register_buffer("gains", (8 * torch.eye(3) - 1.5).repeat(3, 1)[..., None, None], persistent=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        darkness = functional.avg_pool2d(0.6 - image, 2)
        coarse = functional.avg_pool2d(darkness, 2)
        context = self.upsample(torch.cat([self.mean(coarse), self.peak(coarse)], dim=1))
        return self.mix(functional.conv2d(torch.cat([darkness, context], dim=1), self.gains, groups=3))


class StainDecoder(nn.Module):
    """Predicts a gain and an offset for each colour at each place. Both start at zero: the identity."""

    channel_names = ("red", "green", "blue")

    def __init__(self, widths: Sequence[int], skips: str = "plain", convs: int = 1) -> None:
        super().__init__()
        self.ascent = Ascent(widths, skips, convs)
        self.colours = None if skips == "none" else _LocalColours(widths[0])
        self.head = nn.Conv2d(widths[0], 6, 1)
        self.upsample = nn.Upsample(scale_factor=2.0, mode="bilinear")
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, image: torch.Tensor, features: list[torch.Tensor]) -> torch.Tensor:
        merged = 0.25 * self.ascent(features)  # a step that suits logits is a large one for a colour
        if self.colours is not None:
            merged = merged + self.colours(image)
        change = self.upsample(self.head(merged).float())
        return image + change[:, :3] * (1 - image) + change[:, 3:]
