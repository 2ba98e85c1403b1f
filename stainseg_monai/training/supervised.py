"""The supervised trainer, and what it shares with the adversarial one."""

from typing import Any

from monai.engines import Trainer
from monai.inferers import Inferer
from torch import nn
from torch.optim import Optimizer

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.training.data.datasets import CropDataset, CropLoader
from stainseg_monai.training.losses import TypeLoss
from stainseg_monai.training.processes import Losses
from stainseg_monai.training.starting import types_of
from stainseg_monai.training.trainer import BudgetedTrainer


def prepare_labels(loader: CropLoader, network: EncoderDecoders) -> None:
    """Check that the labels can teach `network` its nuclei, and map their classes to its types."""
    datasets = [dataset for dataset in loader.datasets.values() if isinstance(dataset, CropDataset)]
    labelled = [field for dataset in datasets for field in dataset.fields if "label" in field]
    if datasets and not any((field["label"] > 0).any() for field in labelled):
        if any(field["nuclei_labels"].class_names for field in labelled):
            raise StainsegError("the training labels have classes but no outlines; use `stainseg train types`")
        raise StainsegError("the training labels hold no nuclei; give masks with 0 for background")
    if types := types_of(network):
        for dataset in datasets:
            dataset.teach_types(types)


class SegmentationTrainer(BudgetedTrainer):
    """Trains one network on the `labelled` crops of each batch.

    Args:
        network: gives the nuclei maps, and perhaps types.
        optimizer: of the network's parameters.
        loss_function: gives the nuclei maps' losses by name, as `NucleiLoss` does.
        inferer: runs the network on a batch.
        type_loss: gives the types' losses by name; `TypeLoss()` by default.
        common: the arguments of `BudgetedTrainer`.
    """

    def __init__(
        self,
        network: EncoderDecoders,
        optimizer: Optimizer,
        loss_function: nn.Module,
        inferer: Inferer,
        type_loss: nn.Module | None = None,
        **common: Any,
    ) -> None:
        self.network, self.optimizer, self.inferer = network, optimizer, inferer
        self.loss_function, self.type_loss = loss_function, type_loss or TypeLoss()
        super().__init__(networks={"network": network}, optimizers={"network": optimizer}, **common)

    def check_data(self) -> None:
        prepare_labels(self.loader, self.network)

    def _iteration(self, engine: Trainer, batch: dict[str, Any]) -> dict[str, float]:
        self.enter_training_mode()
        losses = self.descend("network", lambda: self._losses(batch["labelled"]))
        if self.anchor:
            self.anchor.pull(self.optimizer.param_groups[0]["lr"])
        return losses

    def _losses(self, crops: dict[str, Any]) -> Losses:
        images = self.on_device(crops["image"])
        maps = self.inferer(images, self.network)[:, : len(self.network.decoders["nuclei"].channel_names)]  # type: ignore[arg-type]
        label, types = (crops[key].to(self.state.device) for key in ("label", "types"))
        starting_maps = self.anchor.starting_maps(images) if self.anchor else None
        return self.loss_function(maps, label) | self.type_loss(maps, types, starting_maps)
