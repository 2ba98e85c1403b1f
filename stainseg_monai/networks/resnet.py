"""ResNet-50 as an encoder, and ResNet-18 as a source of features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from stainseg_monai.networks.blocks import conv_norm_relu

RESNET_WIDTHS = (64, 256, 512, 2048)
_AS_IN_TIMM: dict[str, Any] = {"spatial_dims": 2, "conv1_t_stride": 2, "bias_downsample": False, "feed_forward": False}


def _resnet(name: str) -> Any:
    from monai.networks import nets  # takes seconds, which the other networks need not spend

    return getattr(nets, name)(**_AS_IN_TIMM)


class _Standardizing(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("spread", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def standardized(self, image: torch.Tensor) -> torch.Tensor:
        return (image - self.mean) / self.spread  # type: ignore[operator]


class ResNet18Features(_Standardizing):
    """512 numbers for each image."""

    def __init__(self) -> None:
        super().__init__()
        self.resnet = _resnet("resnet18")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.resnet(self.standardized(image))


class ResNetEncoder(_Standardizing):
    """Features at 1/2 to 1/16 of the input's size: the last stage keeps its weights but not its stride.

    The three skips are narrowed to `widths`.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.resnet = _resnet("resnet50")
        for layer in self.resnet.layer4.modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
        self.narrow = nn.ModuleList(
            conv_norm_relu(*pair, 1) for pair in zip(RESNET_WIDTHS[:3], widths[:3], strict=True)
        )

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        net = self.resnet
        skips = [net.act(net.bn1(net.conv1(self.standardized(image))))]
        skips.append(net.layer1(net.maxpool(skips[-1])))
        skips.append(net.layer2(skips[-1]))
        features = [narrow(skips[index]) for index, narrow in enumerate(self.narrow)]
        features.append(net.layer4(net.layer3(skips[-1])))
        return features
