"""The multiple-instance classifiers. Each takes B×N×F features of N patches, and gives a logit for each bag."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.mil.extractors import feature_count

_DROPOUT = 0.25
MAX_REGIONS = 2048  # their numbers travel as float16, which is exact up to here


def _embedding(*widths: int) -> nn.Sequential:
    layers = [(nn.Dropout(_DROPOUT), nn.Linear(widths[i], widths[i + 1]), nn.ReLU()) for i in range(len(widths) - 1)]
    return nn.Sequential(*(layer for group in layers for layer in group))


def _rows(embedded: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return embedded.gather(1, index[..., None].expand(-1, -1, embedded.shape[2]))


class _Classifier(nn.Module):
    extractor = "imagenet"  # whose features it takes
    needs_regions = False  # whether a last column numbers each patch's region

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


class DhMil(AttMil):
    """Attention pools the patches into their regions, and a second attention pools the regions into the bag."""

    needs_regions = True

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.of_regions = AttMil(128)
        del self.classify

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        embedded, numbers = self.embed(bags[..., :-1]), bags[..., -1].long().clamp(0, MAX_REGIONS - 1)
        shares = nn.functional.one_hot(numbers).transpose(1, 2) * self.attention(embedded).transpose(1, 2)
        totals = shares.sum(dim=2, keepdim=True)
        regions = self.of_regions.embed(shares / totals.clamp(min=1e-20) @ embedded)
        weights = self.of_regions.attention(regions) * (totals > 0)  # a number that no patch has is no region
        return self.of_regions.classify((weights * regions).sum(dim=1) / weights.sum(dim=1))[:, 0]


class TsmlMil(AttMil):
    """Attention over features from three of ResNet's stages, which were tuned on the most attended patches."""

    extractor = "multi_level"


class IMil(AttMil):
    """Attention over the features of an extractor that was tuned by SimCLR, and then in turns with the pooling."""

    extractor = "iterated"


MIL_MODELS: dict[str, Any] = {
    "MI-Net": MiNet,
    "MIL-RNN": MilRnn,
    "Att-MIL": AttMil,
    "CLAM": Clam,
    "DHMIL": DhMil,
    "TSML-MIL": TsmlMil,
    "IMIL": IMil,
}
DEFAULT_MODELS = ("MI-Net", "MIL-RNN", "Att-MIL", "CLAM")


def models_named(text: str) -> list[str]:
    """The models in a list with commas between, in any letter case, or all of them for `all`."""
    known = {name.casefold(): [name] for name in MIL_MODELS} | {"all": list(MIL_MODELS)}
    words = [word.strip().casefold() for word in text.split(",")]
    if unknown := [word for word in words if word not in known]:
        raise StainsegError(f"unknown model {unknown[0]!r}; use {', '.join(MIL_MODELS)} or all")
    return [name for name in MIL_MODELS if any(name in known[word] for word in words)]


class MilModels(nn.Module):
    """Several classifiers side by side, which share no weights: B×N×F features in, a logit for each model out.

    The columns are those of each of its `extractors` in turn and then, if it `needs_regions`, the region's number.

    Args:
        models: names from `MIL_MODELS`.
    """

    def __init__(self, models: Sequence[str] = DEFAULT_MODELS) -> None:
        super().__init__()
        self.channel_names = models_named(",".join(models))
        kinds = [MIL_MODELS[name] for name in self.channel_names]
        self.models = nn.ModuleList(kind(feature_count(kind.extractor)) for kind in kinds)
        self.extractors = list(dict.fromkeys(kind.extractor for kind in kinds))
        self.needs_regions = any(kind.needs_regions for kind in kinds)
        self._widths = [feature_count(name) for name in self.extractors]
        self.input_width = sum(self._widths) + self.needs_regions
        self.mean: torch.Tensor
        self.spread: torch.Tensor
        self.register_buffer("mean", torch.zeros(sum(self._widths)))
        self.register_buffer("spread", torch.ones(len(self._widths)).squeeze())

    def measure(self, patches: torch.Tensor) -> None:
        """Take the features' mean and spread from N×F training patches.

        An extractor's features share one spread: one that is rare at this centre must not be blown up at the next.
        """
        features = patches[:, : len(self.mean)].float()
        self.mean.copy_(features.mean(dim=0))
        spreads = [block.var(dim=0, correction=0).mean().sqrt() + 1e-6 for block in features.split(self._widths, dim=1)]
        self.spread.copy_(torch.stack(spreads).squeeze())

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        return torch.stack([model(own) for model, own in self._inputs(bags)], dim=1)

    def losses(self, bags: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        losses = (model.loss(own, labels) for model, own in self._inputs(bags))
        return dict(zip(self.channel_names, losses, strict=True))

    def _inputs(self, bags: torch.Tensor) -> list[tuple[Any, torch.Tensor]]:
        blocks = (bags[..., : len(self.mean)] - self.mean).split(self._widths, dim=2)
        scaled = dict(zip(self.extractors, map(torch.div, blocks, self.spread.reshape(-1)), strict=True))
        models: list[Any] = list(self.models)
        return [
            (
                model,
                torch.cat([scaled[model.extractor], bags[..., -1:]], dim=2)
                if model.needs_regions
                else scaled[model.extractor],
            )
            for model in models
        ]


def build_classifiers(architecture: Mapping[str, Any]) -> MilModels:
    """Build the classifiers that a bundle's `architecture` describes."""
    return MilModels(**{name: value for name, value in architecture.items() if name != "name"})
