"""The large network whose maps the fast network learns. It is too slow for slides, and is not shipped."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from stainseg_monai.networks.blocks import Residual, conv_norm_relu
from stainseg_monai.nuclei.targets import NUCLEI_CHANNEL_NAMES

_DECODER_WIDTHS = (48, 96, 128, 192, 256)


class _ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of B×C×H×W, in the input's own number format."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight.to(features.dtype), self.bias.to(features.dtype)
        with torch.autocast(features.device.type, enabled=False):
            normed = functional.layer_norm(features.permute(0, 2, 3, 1), self.normalized_shape, weight, bias, 1e-6)
        return normed.permute(0, 3, 1, 2)


class _ConvNeXtBlock(nn.Module):
    def __init__(self, width: int, drop: float) -> None:
        super().__init__()
        self.conv_dw, self.norm = nn.Conv2d(width, width, 7, padding=3, groups=width), _ChannelNorm(width)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})
        self.gamma, self.keep = nn.Parameter(torch.zeros(width)), 1 - drop

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        mixed = self.norm(self.conv_dw(features)).permute(0, 2, 3, 1)
        change = self.mlp["fc2"](functional.gelu(self.mlp["fc1"](mixed))).permute(0, 3, 1, 2)
        gain = self.gamma[:, None, None]
        if self.training:  # stochastic depth
            gain = gain * (torch.rand(len(features), 1, 1, 1, device=gain.device) < self.keep) / self.keep
        return torch.addcmul(features, change, gain.to(features.dtype))


class ConvNeXt(nn.Module):
    """ConvNeXt (Liu et al., 2022), with the parameter names of timm's weights. Returns each stage's features."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], drop: float = 0.15) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, widths[0], 4, 4), _ChannelNorm(widths[0]))
        drops = iter(torch.linspace(0, drop, sum(depths)).tolist())
        downs = [
            nn.Sequential(_ChannelNorm(finer), nn.Conv2d(finer, coarser, 2, 2)) for finer, coarser in pairwise(widths)
        ]
        self.stages = nn.ModuleList(nn.Sequential() for _ in widths)
        for stage, down, width, depth in zip(self.stages, [nn.Identity(), *downs], widths, depths, strict=True):
            stage.add_module("downsample", down)
            stage.add_module("blocks", nn.Sequential(*(_ConvNeXtBlock(width, next(drops)) for _ in range(depth))))

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = [self.stem(image)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


class Labeller(nn.Module):
    """Takes B×3×(2H)×(2W) images, and gives the fast network's maps at H×W, followed by the logits of the types.

    Data sets differ in how widely and how completely they outline. Each crop comes with the index of a *habit*, which
    the decoder follows, so that those differences are not learnt as noise.

    Args:
        habits: how many habits there are.
        types: how many types there are.
        widths: the channels of the encoder's four stages; by default ConvNeXt-T's.
        depths: the blocks of each stage.
    """

    def __init__(
        self, habits: int, types: int, widths: Sequence[int] = (96, 192, 384, 768), depths: Sequence[int] = (3, 3, 9, 3)
    ) -> None:
        super().__init__()
        self.encoder = ConvNeXt(widths, depths)
        self.fine = conv_norm_relu(3, _DECODER_WIDTHS[0], 4, stride=2)
        self.sides = nn.ModuleList(conv_norm_relu(*pair, 1) for pair in zip(widths, _DECODER_WIDTHS[1:], strict=True))
        self.lifts = nn.ModuleList(nn.Conv2d(coarser, finer, 1) for finer, coarser in pairwise(_DECODER_WIDTHS))
        self.blocks = nn.ModuleList(Residual(width) for width in _DECODER_WIDTHS[:-1])
        self.habits = nn.ParameterList(torch.zeros(habits, width) for width in _DECODER_WIDTHS[:-1])
        self.nuclei = nn.Conv2d(_DECODER_WIDTHS[0], len(NUCLEI_CHANNEL_NAMES), 3, padding=1)
        self.types = nn.Conv2d(_DECODER_WIDTHS[1], types, 1)

    def forward(self, image: torch.Tensor, habit: torch.Tensor) -> torch.Tensor:
        image = (image - 0.45) / 0.225
        skips = [self.fine(image), *(side(deep) for side, deep in zip(self.sides, self.encoder(image), strict=True))]
        merged = [skips.pop()]
        chosen = habit[:, None] == torch.arange(len(self.habits[0]), device=habit.device)
        for level in reversed(range(len(skips))):
            below = functional.interpolate(self.lifts[level](merged[-1]), scale_factor=2).to(skips[level].dtype)
            shift = (chosen.float() @ self.habits[level]).to(below.dtype)[..., None, None]
            merged.append(self.blocks[level](skips[level] + below + shift))
        return torch.cat([self.nuclei(merged[-1]), functional.interpolate(self.types(merged[-2]), scale_factor=2)], 1)
