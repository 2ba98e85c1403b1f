"""The ResNet-18 that turns a patch into features, in its three forms."""

from collections.abc import Iterable
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.networks.resnet import ResNet18Features

# Each extractor's stages, from 1 to 4, whose means it joins. Only `imagenet` is used as it comes.
EXTRACTOR_STAGES = {"imagenet": (4,), "multi_level": (2, 3, 4), "iterated": (4,)}
_BATCH = 32


def feature_count(extractor: str) -> int:
    return sum(32 * 2**stage for stage in EXTRACTOR_STAGES[extractor])


def extractor_file(bundle_root: Path, extractor: str) -> Path:
    """Where a bundle keeps a tuned extractor."""
    return bundle_root / "models" / f"extractor_{extractor}.pt"


class Extractor(nn.Module):
    """Gives B×F features of B×3×H×W images from 0 to 1. Tuning changes only its last two stages.

    Args:
        name: one of `EXTRACTOR_STAGES`.
        backbone: the ResNet, with its starting weights.
    """

    def __init__(self, name: str, backbone: ResNet18Features) -> None:
        super().__init__()
        self.backbone, self.stages, self.width = (
            backbone.requires_grad_(False),
            EXTRACTOR_STAGES[name],
            feature_count(name),
        )
        self.eval()  # also while it is tuned, so that batch norm keeps ImageNet's statistics

    def tuned_parameters(self) -> list[nn.Parameter]:
        stages = self.backbone.resnet.layer3, self.backbone.resnet.layer4
        return [parameter for stage in stages for parameter in stage.requires_grad_(True).parameters()]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        net, means = self.backbone.resnet, []
        with mixed_precision(images.device):
            features = net.maxpool(net.act(net.bn1(net.conv1(self.backbone.standardized(images)))))
            for stage, layer in enumerate((net.layer1, net.layer2, net.layer3, net.layer4), start=1):
                features = layer(features)
                if stage in self.stages:
                    means.append(features.mean(dim=(2, 3)))
        return torch.cat(means, dim=1).float()

    @torch.no_grad()
    def embed(self, pictures: Iterable[np.ndarray]) -> np.ndarray:
        """N×F float16 features of H×W×3 uint8 pictures."""
        rows, device = [np.zeros((0, self.width), np.float16)], next(self.parameters()).device
        for _, alike in groupby(pictures, key=np.shape):
            while batch := list(islice(alike, _BATCH)):
                images = torch.from_numpy(np.stack(batch)).to(device).permute(0, 3, 1, 2) / 255
                rows.append(self(images).half().cpu().numpy())
        return np.concatenate(rows)
