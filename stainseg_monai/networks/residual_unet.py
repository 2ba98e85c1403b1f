"""HDGAN's generator."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from stainseg_monai.networks.heads import StainDecoder
from stainseg_monai.networks.models import EncoderDecoders

_TISSUE_LEVEL = 0.65
_BLURS_PX = (0.6, 1.0, 2.0)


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
        self.level = _TISSUE_LEVEL  # TorchScript reads no globals
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv2d(finer, coarser, 4, 2, 1), *(_Block(coarser) for _ in range(blocks)))
            for finer, coarser in pairwise([3, *widths])
        )

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = [4 * (image - self.level)]  # tissue then has a mean near 0 and a spread near 1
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


class LinearSkip(nn.Module):
    """The skip at full size as one convolution: it softens or sharpens alike in all directions, and mixes the colours.

    Work at full size is most of a generator's time. A symmetric filter also cannot move an edge. Pale pixels get a
    tint of their own, as one linear change cannot suit both the tissue and the glass.
    """

    def __init__(self) -> None:
        super().__init__()
        self.colour, self.offset = nn.Parameter(torch.zeros(3, 3)), nn.Parameter(torch.zeros(3))
        self.level = _TISSUE_LEVEL
        self.focus = nn.Parameter(torch.zeros(3, 3, len(_BLURS_PX)))
        self.tint = nn.Parameter(torch.zeros(3))
        self.pale_from: torch.Tensor
        self.register_buffer("pale_from", torch.tensor(0.75))
        squares = torch.arange(-2.0, 3.0) ** 2
        squares = squares + squares[:, None]
        blurs = torch.stack([(-squares / (2 * sigma**2)).exp() for sigma in _BLURS_PX])
        self.point: torch.Tensor
        self.details: torch.Tensor
        self.register_buffer("point", (squares == 0).float(), persistent=False)
        self.register_buffer("details", self.point - blurs / blurs.sum((1, 2), keepdim=True), persistent=False)

    @torch.no_grad()
    def start_from(self, matrix: torch.Tensor, offset: torch.Tensor, sharpening: float) -> None:
        """Make it take a colour `rgb`, from 0 to 1, to `matrix @ rgb + offset`.

        It also adds `sharpening` times the detail that the widest blur takes away, so -1 gives that blur.
        """
        self.focus.zero_()
        self.focus[..., -1] = sharpening * matrix
        self.colour.copy_(matrix - torch.eye(3))
        self.offset.copy_((matrix.sum(dim=1) - 1) * _TISSUE_LEVEL + offset)

    def paleness(self, image: torch.Tensor) -> torch.Tensor:
        """B×1 maps at half size: by how much green is brighter than `pale_from`."""
        return torch.relu(nn.functional.avg_pool2d(image[:, 1:2], 2) - self.pale_from)

    def forward(self, image: torch.Tensor, coarse_change: torch.Tensor | None = None) -> torch.Tensor:
        """`coarse_change` is added too, from half size."""
        coarse = self.tint[:, None, None] * self.paleness(image)
        if coarse_change is not None:
            coarse = coarse + coarse_change
        return self._filtered(image) + nn.functional.interpolate(coarse, scale_factor=2.0, mode="bilinear")

    def _filtered(self, image: torch.Tensor) -> torch.Tensor:
        mixing = self.colour + torch.eye(3, device=image.device)
        kernel = mixing[..., None, None] * self.point + (self.focus[..., None, None] * self.details).sum(dim=2)
        offset = self.offset - self.level * self.colour.sum(dim=1)
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):  # 8 bits would band
            return nn.functional.conv2d(nn.functional.pad(image, [2, 2, 2, 2], "replicate"), kernel, offset)


class _Ascent(nn.Module):
    def __init__(self, widths: Sequence[int], skips: bool, context_gain: float, linear_skip: bool) -> None:
        super().__init__()
        self.lifts = nn.ModuleList(
            nn.Sequential(nn.Conv2d(coarser, finer, 1), nn.Upsample(scale_factor=2.0))
            for coarser, finer in pairwise(widths[::-1])
        )
        self.blocks = nn.ModuleList(_Block(finer) for finer in widths[-2::-1])
        self.head = nn.Sequential(nn.Conv2d(widths[0], 3, 1), nn.Upsample(scale_factor=2.0, mode="bilinear"))
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.pixels = _Pixels(widths[0]) if skips and not linear_skip else None
        self.linear = LinearSkip() if skips and linear_skip else None
        self.skips, self.context_gain = skips, context_gain

    def forward(self, image: torch.Tensor, features: list[torch.Tensor]) -> torch.Tensor:
        merged = features[-1]
        for index, (lift, block) in enumerate(zip(self.lifts, self.blocks)):  # noqa: B905  (TorchScript lacks strict)
            merged = lift(merged)
            if self.skips:
                merged = merged + features[-2 - index]
            merged = block(merged)
        if self.linear is not None:
            return self.linear(image, 0.25 * self.context_gain * self.head[0](merged).float())
        change = self.context_gain * self.head(merged).float()
        if self.pixels is not None:
            change = change + self.pixels(features[0])
        return image + 0.25 * change


class ResidualUNet(EncoderDecoders):
    """A U-Net of residual blocks, with a skip at every level. It adds a change that starts at zero to its input.

    Args:
        widths: the channels of each level, from half size down.
        blocks: the residual blocks of each level on the way down.
        skips: without them, all of the change comes up through the levels, as in CycleGAN's generator.
        context_gain: scales the part of the change that comes up through the levels.
        linear_skip: whether the skip at full size is one linear filter, which is faster than a small network.
    """

    def __init__(
        self,
        widths: Sequence[int] = (16, 24, 32),
        blocks: int = 1,
        skips: bool = True,
        context_gain: float = 1.0,
        linear_skip: bool = False,
    ) -> None:
        super().__init__(_Descent(widths, blocks), widths, [], "none")
        self.decoders["stain"] = _Ascent(widths, skips, context_gain, linear_skip)
        self.channel_names = list(StainDecoder.channel_names)
