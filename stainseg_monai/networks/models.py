"""The networks: one encoder, then a decoder for nuclei, one for stain, or both.

Parts with the same job have the same name in all of them, so one's weights can start another.
"""

from collections.abc import Sequence

import torch
from torch import nn

from stainseg_monai.networks.heads import NucleiDecoder, StainDecoder
from stainseg_monai.networks.resnet import RESNET_WIDTHS, ResNetEncoder
from stainseg_monai.networks.transformer import WindowTransformer
from stainseg_monai.networks.unet import Encoder

_DECODERS = {"nuclei": NucleiDecoder, "stain": StainDecoder}
_WIDTHS = (32, 64, 96)


class EncoderDecoders(nn.Module):
    """Returns its decoders' channels in one tensor. `window_px` is the side of its attention windows, if it has any."""

    def __init__(
        self,
        encoder: nn.Module,
        widths: Sequence[int],
        decoders: Sequence[str],
        skips: str,
        convs: int = 1,
        bottleneck: nn.Module | None = None,
        window_px: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, self.bottleneck, self.window_px = encoder, bottleneck or nn.Identity(), window_px
        chosen = {name: kind for name, kind in _DECODERS.items() if name in decoders}
        self.decoders = nn.ModuleDict({name: kind(widths, skips, convs) for name, kind in chosen.items()})
        self.channel_names = [channel for kind in chosen.values() for channel in kind.channel_names]  # type: ignore[attr-defined]

    def encode(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = self.encoder(image)
        features[-1] = self.bottleneck(features[-1])
        return features

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.encode(image)
        return torch.cat([decoder(image, features) for decoder in self.decoders.values()], dim=1)


class FastNet(EncoderDecoders):
    """A plain U-Net for nuclei."""

    def __init__(self, widths: Sequence[int] = _WIDTHS) -> None:
        super().__init__(Encoder(widths), widths, ["nuclei"], "plain")


class AttCycle(EncoderDecoders):
    """3SGAN's teacher: attention gates on the skips of both decoders."""

    def __init__(
        self, widths: Sequence[int] = _WIDTHS, decoders: Sequence[str] = tuple(_DECODERS), skips: str = "gated"
    ) -> None:
        super().__init__(Encoder(widths), widths, decoders, skips)


class TransCycle(EncoderDecoders):
    """3SGAN's student: a residual encoder, a transformer on its coarsest level, and cascaded decoders."""

    def __init__(
        self,
        widths: Sequence[int] = _WIDTHS,
        decoders: Sequence[str] = tuple(_DECODERS),
        resnet50: bool = False,
        convs: int = 1,
        window_px: int = 128,
        width: int = 64,
        layers: int = 2,
        heads: int = 2,
        expansion: int = 2,
        position_grid: int = 16,
    ) -> None:
        encoder = ResNetEncoder(widths) if resnet50 else Encoder(widths)
        channels = RESNET_WIDTHS[-1] if resnet50 else widths[-1], widths[-1]
        side = window_px // 2 ** len(widths)
        transformer = WindowTransformer(channels, side, width, layers, heads, expansion, position_grid)
        super().__init__(encoder, widths, decoders, "plain", convs, transformer, window_px)
