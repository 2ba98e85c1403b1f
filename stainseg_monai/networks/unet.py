"""The two halves of the U-Nets. Features are lists, from the finest level, at half the input's size, down."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from stainseg_monai.networks.blocks import Residual, conv_norm, conv_norm_relu, conv_stack


class Encoder(nn.Module):
    """No layer works at full size, where narrow convolutions wait on memory: the first one strides."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            [nn.Sequential(conv_norm_relu(3, widths[0], 4, stride=2), conv_stack(widths[0], 1))]
        )
        for depth, (finer, coarser) in enumerate(pairwise(widths), start=1):
            blocks = (Residual(coarser) for _ in range(depth))
            self.levels.append(nn.Sequential(conv_norm_relu(finer, coarser, stride=2), *blocks))

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = [image - 0.7]  # so that zero padding looks like tissue of middling brightness
        for level in self.levels:
            features.append(level(features[-1]))
        return features[1:]


class AttentionGate(nn.Module):
    """Additive attention (Oktay et al., 2018). It starts wide open, so that weights trained without it carry over."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.from_skip = nn.Conv2d(channels, channels // 2, 1)
        self.from_below = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.score = nn.Conv2d(channels // 2, 1, 1, bias=False)
        self.attention = nn.Sigmoid()
        nn.init.zeros_(self.score.weight)

    def forward(self, skip: torch.Tensor, below: torch.Tensor) -> torch.Tensor:
        score = self.score(torch.relu(self.from_skip(skip) + self.from_below(below)))
        return below + skip * (2 * self.attention(score))


class _PlainSkip(nn.Module):
    def forward(self, skip: torch.Tensor, below: torch.Tensor) -> torch.Tensor:
        return below + skip


class _NoSkip(nn.Module):
    def forward(self, skip: torch.Tensor, below: torch.Tensor) -> torch.Tensor:
        return below


_JOINS = {"gated": AttentionGate, "plain": lambda _: _PlainSkip(), "none": lambda _: _NoSkip()}


class _Up(nn.Module):
    def __init__(self, coarser: int, finer: int, skips: str, convs: int) -> None:
        super().__init__()
        self.lift = nn.Sequential(conv_norm(coarser, finer, 1), nn.Upsample(scale_factor=2.0))
        self.join = _JOINS[skips](finer)
        self.refine = conv_stack(finer, convs)

    def forward(self, skip: torch.Tensor, below: torch.Tensor) -> torch.Tensor:
        return self.refine(self.join(skip, self.lift(below)))


class Ascent(nn.Module):
    """Back up to half the input's size, through skips that are `gated`, `plain` or `none`."""

    def __init__(self, widths: Sequence[int], skips: str = "plain", convs: int = 1) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_Up(coarser, finer, skips, convs) for coarser, finer in pairwise(widths[::-1]))

    def forward(self, features: list[torch.Tensor]) -> torch.Tensor:
        return self.stages(features)[-1]

    def stages(self, features: list[torch.Tensor]) -> list[torch.Tensor]:
        """The merged features of every level, from the coarsest up."""
        merged = [features[-1]]
        for index, level in enumerate(self.levels):
            merged.append(level(features[-2 - index], merged[-1]))
        return merged
