"""Train the multiple-instance classifiers on bags of features."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator, Trainer
from sklearn.metrics import roc_auc_score
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import Optimizer
from torch.utils.data import Dataset

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.sources import files_of
from stainseg_monai.metrics.classification import PatientBootstrap
from stainseg_monai.mil.bags import Bag, images_of
from stainseg_monai.mil.models import MilModels
from stainseg_monai.mil.tuning import ExtractorTuning
from stainseg_monai.training.data.fingerprints import digest_of
from stainseg_monai.training.trainer import BudgetedTrainer, Findings
from stainseg_monai.training.verdict import Outcome, Verdict, counted

_AUC_PER_LOSS = 0.05
_MIN_PATIENTS_PER_LABEL = 4  # with fewer, even a perfect order is too likely by chance

Features = Callable[[Bag], np.ndarray]


def bag_logits(network: MilModels, bags: Sequence[np.ndarray]) -> torch.Tensor:
    """A row for each bag, and a column for each model."""
    with torch.no_grad():
        return torch.cat([network.eval()(torch.from_numpy(bag)[None].to(network.mean)) for bag in bags]).cpu()


class BagDataset(Dataset):
    """An endless stream of bags in which the labels take turns. Draw number `index` depends on it and the seed alone.

    Args:
        bags: the bags to draw from.
        features: gives a bag's N×F features.
        positive: the positive label.
        seed: sets the order of bags.
    """

    def __init__(self, bags: Sequence[Bag], features: Features, positive: str, seed: int = 0) -> None:
        self.bags, self._features, self.seed = bags, features, seed
        self.labels = np.array([bag.label == positive for bag in bags], np.float32)
        self.data = bags

    @property
    def digest(self) -> str:
        sizes = ([(part.mpp, part.default_mpp) for part in bag.parts] for bag in self.bags)
        return digest_of(
            sorted(map(str, zip(self.labels.tolist(), (bag.digests for bag in self.bags), sizes, strict=True)))
        )

    @property
    def files(self) -> list[Path]:
        return files_of(image for bag in self.bags for part in bag.parts for image in images_of(part))

    @property
    def description(self) -> str:
        return f"{len(self.bags)} bags, {int(self.labels.sum())} of them positive"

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
    """The best weights have the highest AUC, averaged over the models, less a little for their cross-entropy.

    Args:
        device: where the classifiers run.
        dataset: the validation bags.
        network: the classifiers.
    """

    rejection = None

    def __init__(self, device: torch.device, dataset: BagDataset, network: MilModels) -> None:
        super().__init__(device, range(1), decollate=False)
        self.dataset, self.network = dataset, network
        self.panels: dict[str, torch.Tensor] = {}
        self.findings: Findings = {}

    @property
    def digest(self) -> str:
        return self.dataset.digest

    def baseline(self) -> Findings:
        return {}  # untrained classifiers stand at chance

    def judge(self, before: Findings, after: Findings) -> Verdict:
        labels, patients = self.dataset.labels > 0, np.array([bag.patient for bag in self.dataset.bags])
        auc, low, high = PatientBootstrap(list(labels), list(patients)).scores(np.array(after["probability"]))["auc"]
        data = f"{counted(len(labels), 'held-out bag')} of {counted(len(set(patients)), 'patient')}"
        grounds = (
            f"Against chance (0.5), on {data} from the training centre: "
            f"the models' mean probability has an AUC of {auc:.3f}"
        )
        if min(len(set(patients[side])) for side in (labels, ~labels)) < _MIN_PATIENTS_PER_LABEL:
            return Verdict(Outcome.UNSURE, f"{grounds}. With so few, any AUC may be chance; more patients would tell.")
        grounds += f" ({low:.2f}–{high:.2f})."
        if auc <= 0.5:
            return Verdict(Outcome.NO_BETTER, grounds)
        if low > 0.5:
            return Verdict(Outcome.BETTER, grounds)
        return Verdict(Outcome.UNSURE, f"{grounds} That may be chance; more patients would tell.")

    def _iteration(self, engine: Evaluator, _: Any) -> dict[str, float]:  # type: ignore[override]
        logits, labels = bag_logits(self.network, self.dataset.features), torch.from_numpy(self.dataset.labels)
        losses = binary_cross_entropy_with_logits(logits, labels[:, None].expand_as(logits), reduction="none")
        columns = zip(self.network.channel_names, logits.T, strict=True)
        areas = {f"auc_{name}": float(roc_auc_score(labels, column)) for name, column in columns}
        loss = (losses[labels == 0].mean() + losses[labels == 1].mean()).item() / 2
        self.findings = {"probability": logits.sigmoid().mean(dim=1).tolist()}
        self.state.metrics = {**areas, "score": float(np.mean(list(areas.values()))) - _AUC_PER_LOSS * loss}
        return self.state.metrics


class MilTrainer(BudgetedTrainer):
    """Trains the classifiers side by side on the `bags` of each batch.

    Args:
        network: the classifiers.
        optimizer: of their parameters.
        tuning: tunes their extractors first, where they need that.
        common: the arguments of `BudgetedTrainer`.
    """

    def __init__(self, network: MilModels, optimizer: Optimizer, tuning: ExtractorTuning, **common: Any) -> None:
        self.network, self.optimizer, self._tuning = network, optimizer, tuning
        super().__init__(networks={"network": network}, optimizers={"network": optimizer}, mixed=False, **common)

    def prepare(self) -> None:
        # Features take as long as the slides do. Counted, they could leave no time to learn.
        before = self.budget.spent
        if not self.best:
            self._tuning.run()
        features, _ = self.loader.datasets["bags"].features, self.validator.dataset.features  # type: ignore[attr-defined]
        self.budget.spent_before -= self.budget.spent - before
        if self.state.iteration == 0:
            self.network.measure(torch.from_numpy(np.concatenate([bag[:64] for bag in features])))

    def _iteration(self, engine: Trainer, batch: dict[str, Any]) -> dict[str, float]:
        bags, labels = (batch["bags"][key].to(self.state.device) for key in ("image", "label"))
        return self.descend("network", lambda: self.network.train().losses(bags, labels))
