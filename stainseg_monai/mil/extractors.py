"""The ResNet-18 that turns a patch into features, in its three forms."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.networks.resnet import ResNet18Features

# Each extractor's stages, from 1 to 4, whose means it joins. Only `imagenet` is used as it comes.
EXTRACTOR_STAGES = {"imagenet": (4,), "multi_level": (2, 3, 4), "iterated": (4,)}
BATCH = 32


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
        return self.from_trunk(self.trunk(images))

    def trunk(self, images: torch.Tensor) -> torch.Tensor:
        """The second stage's output. It is never tuned, so extractors with the same start can share it."""
        net = self.backbone.resnet
        with mixed_precision(images.device):
            features = net.maxpool(net.act(net.bn1(net.conv1(self.backbone.standardized(images)))))
            return net.layer2(net.layer1(features))

    def from_trunk(self, second: torch.Tensor) -> torch.Tensor:
        with mixed_precision(second.device):
            third = self.backbone.resnet.layer3(second)
            outputs = {2: second, 3: third, 4: self.backbone.resnet.layer4(third)}
            return torch.cat([outputs[stage].mean(dim=(2, 3)) for stage in self.stages], dim=1).float()


@torch.no_grad()
def embed(extractors: Sequence[Extractor], groups: Iterable[Iterable[np.ndarray]]) -> list[list[np.ndarray]]:
    """For each group of H×W×3 uint8 pictures, each extractor's N×F float16 features.

    Batches run across the groups, which may be single patches. The extractors must have the same trunk.
    """
    counts: list[int] = []

    def pictures() -> Iterator[np.ndarray]:
        for group in groups:
            counts.append(0)
            for picture in group:
                counts[-1] += 1
                yield picture

    rows = [[np.zeros((0, extractor.width), np.float16)] for extractor in extractors]
    device = next(extractors[0].parameters()).device
    for _, alike in groupby(pictures(), key=np.shape):
        while batch := list(islice(alike, BATCH)):
            trunk = extractors[0].trunk(torch.from_numpy(np.stack(batch)).to(device).permute(0, 3, 1, 2) / 255)
            for own, extractor in zip(rows, extractors, strict=True):
                own.append(extractor.from_trunk(trunk).half().cpu().numpy())
    by_extractor = [np.split(np.concatenate(own), np.cumsum(counts))[:-1] for own in rows]
    return [list(features) for features in zip(*by_extractor, strict=True)]
