"""HDGAN's generator."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from stainseg_monai.networks.heads import StainDecoder
from stainseg_monai.networks.models import EncoderDecoders


class _Block(nn.Module):
    """Without normalization: the statistics of a few crops would leak one crop's colour into another's."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.second(torch.relu(self.first(torch.relu(features))))


class _Descent(nn.Module):
    def __init__(self, widths: Sequence[int], blocks: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv2d(finer, coarser, 4, 2, 1), *(_Block(coarser) for _ in range(blocks)))
            for finer, coarser in pairwise([3, *widths])
        )

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = [4 * (image - 0.65)]  # tissue then has a mean near 0 and a spread near 1
        for level in self.levels:
            features.append(level(features[-1]))
        return features


class _Pixels(nn.Module):
    """The skip at full size. It can recolour a pixel, and soften or sharpen it, but not draw."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.colour = nn.Conv2d(3, width, 1), nn.Conv2d(width, 3, 1)
        self.focus = nn.Conv2d(3, 3, 5, padding=2, padding_mode="replicate", groups=3, bias=False)
        for parameter in (*self.colour.parameters(), *self.focus.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.colour(torch.relu(self.hidden(pixels))).float() + self.focus(pixels).float()


class _Ascent(nn.Module):
    def __init__(self, widths: Sequence[int], skips: bool, context_gain: float) -> None:
        super().__init__()
        self.lifts = nn.ModuleList(
            nn.Sequential(nn.Conv2d(coarser, finer, 1), nn.Upsample(scale_factor=2.0))
            for coarser, finer in pairwise(widths[::-1])
        )
        self.blocks = nn.ModuleList(_Block(finer) for finer in widths[-2::-1])
        self.head = nn.Sequential(nn.Conv2d(widths[0], 3, 1), nn.Upsample(scale_factor=2.0, mode="bilinear"))
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.pixels = _Pixels(widths[0]) if skips else None
        self.context_gain = context_gain

    def forward(self, image: torch.Tensor, features: list[torch.Tensor]) -> torch.Tensor:
        merged = features[-1]
        for index, (lift, block) in enumerate(zip(self.lifts, self.blocks)):  # noqa: B905  (TorchScript lacks strict)
            merged = lift(merged)
            if self.pixels is not None:
                merged = merged + features[-2 - index]
            merged = block(merged)
        change = self.context_gain * self.head(merged).float()
        if self.pixels is not None:
            change = change + self.pixels(features[0])
        return image + 0.25 * change


class ResidualUNet(EncoderDecoders):
    """A U-Net of residual blocks, with a skip at every level. It adds a change that starts at zero to its input.

    `context_gain` scales the part of that change that comes up through the levels. Without `skips`, that is all of
    it, as in CycleGAN's generator.
    """

    def __init__(
        self, widths: Sequence[int] = (16, 24, 32), blocks: int = 1, skips: bool = True, context_gain: float = 1.0
    ) -> None:
        super().__init__(_Descent(widths, blocks), widths, [], "none")
        self.decoders["stain"] = _Ascent(widths, skips, context_gain)
        self.channel_names = list(StainDecoder.channel_names)
