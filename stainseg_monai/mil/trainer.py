"""Train the multiple-instance classifiers on bags of features."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator, Trainer
from sklearn.metrics import roc_auc_score
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import Optimizer
from torch.utils.data import Dataset

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.mil.bags import Bag
from stainseg_monai.networks.mil import MilModels
from stainseg_monai.training.trainer import BudgetedTrainer

_AUC_PER_LOSS = 0.05

Features = Callable[[Bag], np.ndarray]


def bag_logits(network: MilModels, bags: Sequence[np.ndarray]) -> torch.Tensor:
    """A row for each bag, and a column for each model."""
    with torch.no_grad():
        return torch.cat([network.eval()(torch.from_numpy(bag)[None].to(network.mean)) for bag in bags]).cpu()


class BagDataset(Dataset):
    """Draw number `index` depends on that number and the seed alone. The labels take turns."""

    def __init__(self, bags: Sequence[Bag], features: Features, positive: str, seed: int = 0) -> None:
        self.bags, self._features, self.seed = bags, features, seed
        self.labels = np.array([bag.label == positive for bag in bags], np.float32)
        self.data = [{"set": f"bags labelled {bag.label}"} for bag in bags]

    @cached_property
    def features(self) -> list[np.ndarray]:
        if not self.bags:
            raise StainsegError("no bags to learn from; set dataset_dir to a manifest")
        return [self._features(bag) for bag in self.bags]

    @cached_property
    def _largest(self) -> int:
        return max(map(len, self.features))

    def __len__(self) -> int:
        return len(self.bags)

    def __getitem__(self, index: int) -> dict[str, Any]:
        random = np.random.default_rng([self.seed, index])
        chosen = random.choice(np.flatnonzero(self.labels == index % 2))
        # Smaller bags repeat their patches, so that they stack and none is dropped.
        patches = np.resize(random.permutation(len(self.features[chosen])), self._largest)
        return {"image": self.features[chosen][patches].astype(np.float32), "label": self.labels[chosen]}


class BagEvaluator(Evaluator):
    """The best weights have the highest AUC, averaged over the models, less a little for their cross-entropy."""

    rejection = None

    def __init__(self, device: torch.device, dataset: BagDataset, network: MilModels) -> None:
        super().__init__(device, range(1), decollate=False)
        self.dataset, self.network = dataset, network
        self.panels: dict[str, torch.Tensor] = {}

    def _iteration(self, engine: Evaluator, _: Any) -> dict[str, float]:  # type: ignore[override]
        logits, labels = bag_logits(self.network, self.dataset.features), torch.from_numpy(self.dataset.labels)
        losses = binary_cross_entropy_with_logits(logits, labels[:, None].expand_as(logits), reduction="none")
        columns = zip(self.network.channel_names, logits.T, strict=True)
        areas = {f"auc_{name}": float(roc_auc_score(labels, column)) for name, column in columns}
        loss = (losses[labels == 0].mean() + losses[labels == 1].mean()).item() / 2
        self.state.metrics = {**areas, "score": float(np.mean(list(areas.values()))) - _AUC_PER_LOSS * loss}
        return self.state.metrics


class MilTrainer(BudgetedTrainer):
    def __init__(self, network: MilModels, optimizer: Optimizer, **common: Any) -> None:
        self.network, self.optimizer = network, optimizer
        super().__init__(networks={"network": network}, optimizers={"network": optimizer}, **common)

    def run(self) -> None:  # type: ignore[override]
        # Features take as long as the slides do. Counted, they could leave no time to learn.
        before = self.budget.spent
        features, _ = self.loader.datasets["bags"].features, self.validator.dataset.features  # type: ignore[attr-defined]
        self.budget.spent_before -= self.budget.spent - before
        if self.state.iteration == 0:
            patches = np.concatenate([bag[:64] for bag in features], dtype=np.float32)
            self.network.mean.copy_(torch.from_numpy(patches.mean(axis=0)))
            # One scale for all: a feature that is rare at this centre must not be blown up at the next.
            self.network.spread.fill_(float(np.sqrt(patches.var(axis=0).mean())) + 1e-6)
        super().run()

    def _iteration(self, engine: Trainer, batch: dict[str, Any]) -> dict[str, float]:
        bags, labels = (batch["bags"][key].to(self.state.device) for key in ("image", "label"))
        return self.descend(self.optimizer, self.network.train().losses(bags, labels))
