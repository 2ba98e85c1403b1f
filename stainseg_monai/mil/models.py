"""Four multiple-instance classifiers. Each takes B×N×F features of N patches, and gives a logit for each bag."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

_DROPOUT = 0.25


def _embedding(*widths: int) -> nn.Sequential:
    layers = [(nn.Dropout(_DROPOUT), nn.Linear(widths[i], widths[i + 1]), nn.ReLU()) for i in range(len(widths) - 1)]
    return nn.Sequential(*(layer for group in layers for layer in group))


def _rows(embedded: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return embedded.gather(1, index[..., None].expand(-1, -1, embedded.shape[2]))


class _Classifier(nn.Module):
    def loss(self, bags: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return binary_cross_entropy_with_logits(self(bags), labels)


class MiNet(_Classifier):
    """The maximum of the patches' embeddings (Wang et al., 2018)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.embed, self.classify = _embedding(features, 256, 128, 64), nn.Linear(64, 1)

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        return self.classify(self.embed(bags).amax(dim=1))[:, 0]


class MilRnn(_Classifier):
    """A recurrent network reads the most suspicious patches, the worst last (Campanella et al., 2019)."""

    def __init__(self, features: int, top: int = 5) -> None:
        super().__init__()
        self.top, self.embed, self.suspect = top, _embedding(features, 128), nn.Linear(128, 1)
        self.read, self.classify = nn.RNN(128, 64, nonlinearity="relu", batch_first=True), nn.Linear(64, 1)

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        embedded = self.embed(bags)
        worst = self.suspect(embedded)[..., 0].topk(min(self.top, bags.shape[1])).indices
        return self.classify(self.read(_rows(embedded, worst.flip(1)))[0][:, -1])[:, 0]

    def loss(self, bags: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        most_suspicious = self.suspect(self.embed(bags))[..., 0].amax(dim=1)
        return super().loss(bags, labels) + binary_cross_entropy_with_logits(most_suspicious, labels)


class AttMil(_Classifier):
    """A mean weighted by gated attention (Ilse et al., 2018)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.embed, self.classify = _embedding(features, 128), nn.Linear(128, 1)
        self.content, self.gate, self.score = nn.Linear(128, 64), nn.Linear(128, 64), nn.Linear(64, 1)

    def attention(self, embedded: torch.Tensor) -> torch.Tensor:
        return self.score(self.content(embedded).tanh() * self.gate(embedded).sigmoid()).softmax(dim=1)

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        embedded = self.embed(bags)
        return self.classify((self.attention(embedded) * embedded).sum(dim=1))[:, 0]


class Clam(AttMil):
    """One branch; each class also learns to tell its most and least attended patches apart (Lu et al., 2021)."""

    def __init__(self, features: int, top: int = 8, bag_weight: float = 0.7) -> None:
        super().__init__(features)
        self.top, self.bag_weight, self.cluster = top, bag_weight, nn.Linear(128, 2)

    def loss(self, bags: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        embedded, count = self.embed(bags), max(1, min(self.top, bags.shape[1] // 8))
        ranked = self.attention(embedded)[..., 0].argsort(dim=1)
        logits = self.cluster(_rows(embedded, torch.cat([ranked[:, -count:], ranked[:, :count]], dim=1)))
        own = torch.where(labels[:, None] > 0, logits[..., 1], logits[..., 0])
        smooth_hinge = nn.functional.softplus(1 - torch.cat([own[:, :count], -own[:, count:]], dim=1)).mean()
        return self.bag_weight * super().loss(bags, labels) + (1 - self.bag_weight) * smooth_hinge


MIL_MODELS = {"MI-Net": MiNet, "MIL-RNN": MilRnn, "Att-MIL": AttMil, "CLAM": Clam}


class MilModels(nn.Module):
    """The four side by side, sharing no weights: B×N×F in, B×4 logits out."""

    def __init__(self, features: int = 512) -> None:
        super().__init__()
        self.models = nn.ModuleList(model(features) for model in MIL_MODELS.values())
        self.channel_names = list(MIL_MODELS)
        self.mean: torch.Tensor
        self.spread: torch.Tensor
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        scaled = (bags - self.mean) / self.spread
        return torch.stack([model(scaled) for model in self.models], dim=1)

    def losses(self, bags: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        scaled = (bags - self.mean) / self.spread
        return {name: model.loss(scaled, labels) for name, model in zip(MIL_MODELS, self.models, strict=True)}  # type: ignore[operator]


def build_classifiers(architecture: Mapping[str, Any]) -> MilModels:
    """Build the classifiers that a bundle's `architecture` describes."""
    return MilModels(**{name: value for name, value in architecture.items() if name != "name"})
