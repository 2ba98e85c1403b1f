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

_DECODERS = ("nuclei", "stain")
DEFAULT_WIDTHS = (32, 64, 96)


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
        types: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.encoder, self.bottleneck, self.window_px = encoder, bottleneck or nn.Identity(), window_px
        self.decoders = nn.ModuleDict()
        if "nuclei" in decoders:
            self.decoders["nuclei"] = NucleiDecoder(widths, skips, convs, types)
        if "stain" in decoders:
            self.decoders["stain"] = StainDecoder(widths, skips, convs)
        self.channel_names = [name for decoder in self.decoders.values() for name in decoder.channel_names]  # type: ignore[union-attr]

    def encode(self, image: torch.Tensor) -> list[torch.Tensor]:
        features = self.encoder(image)
        features[-1] = self.bottleneck(features[-1])
        return features

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.encode(image)
        outputs = [decoder(image, features) for decoder in self.decoders.values()]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)


class FastNet(EncoderDecoders):
    """A plain U-Net for nuclei, with a logit for each name in `types`."""

    def __init__(self, widths: Sequence[int] = DEFAULT_WIDTHS, types: Sequence[str] = ()) -> None:
        super().__init__(Encoder(widths), widths, ["nuclei"], "plain", types=types)


class AttCycle(EncoderDecoders):
    """3SGAN's teacher: attention gates on the skips of both decoders."""

    def __init__(
        self,
        widths: Sequence[int] = DEFAULT_WIDTHS,
        decoders: Sequence[str] = _DECODERS,
        skips: str = "gated",
        types: Sequence[str] = (),
    ) -> None:
        super().__init__(Encoder(widths), widths, decoders, skips, types=types)


class TransCycle(EncoderDecoders):
    """3SGAN's student: a residual encoder, a transformer on its coarsest level, and cascaded decoders."""

    def __init__(
        self,
        widths: Sequence[int] = DEFAULT_WIDTHS,
        decoders: Sequence[str] = _DECODERS,
        resnet50: bool = False,
        convs: int = 1,
        window_px: int = 128,
        width: int = 64,
        layers: int = 2,
        heads: int = 2,
        expansion: int = 2,
        position_grid: int = 16,
        types: Sequence[str] = (),
    ) -> None:
        encoder = ResNetEncoder(widths) if resnet50 else Encoder(widths)
        channels = RESNET_WIDTHS[-1] if resnet50 else widths[-1], widths[-1]
        side = window_px // 2 ** len(widths)
        transformer = WindowTransformer(channels, side, width, layers, heads, expansion, position_grid)
        super().__init__(encoder, widths, decoders, "plain", convs, transformer, window_px, types)
