"""The ignite trainers' common ground, and the supervised trainer."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist
from ignite.engine import EventEnum, Events
from monai.engines import Trainer
from monai.inferers import Inferer
from torch import nn
from torch.optim import Optimizer

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.memory import keep_freed_memory
from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.training.budget import Budget
from stainseg_monai.training.data.datasets import CropDataset, CropLoader

logger = logging.getLogger(__name__)

_WARM_UP = 0.02
_SECONDS_TO_SAVE = 2.0


class Validation(EventEnum):
    IMPROVED = "validation_improved"
    SCORED = "validation_scored"


class Validator(Protocol):
    """`run` leaves scores in `state.metrics`, among them the `score` whose highest value marks the best weights."""

    state: Any
    panels: dict[str, torch.Tensor]

    @property
    def rejection(self) -> str | None: ...

    def run(self) -> None: ...


class BudgetedTrainer(Trainer):
    """Trains until the steps or the minutes run out, with the learning rate scheduled on whichever is nearer.

    The rate holds until `decay_from`, as a share of the run, then falls linearly to zero. Validation runs before the
    first step, after every epoch and at the end. Subclasses supply `_iteration`, which returns losses by name.
    """

    def __init__(
        self,
        device: torch.device,
        max_epochs: int,
        epoch_length: int,
        train_data_loader: CropLoader,
        networks: Mapping[str, nn.Module],
        optimizers: Mapping[str, Optimizer],
        validator: Validator,
        budget: Budget,
        decay_from: float = 0.3,
        mixed: bool = True,
        train_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(device, max_epochs, train_data_loader, epoch_length, event_names=[Validation], decollate=False)
        self.loader, self.networks, self.optimizers = train_data_loader, networks, optimizers
        self.validator, self.budget, self.decay_from, self.mixed = validator, budget, decay_from, mixed
        self.progress = 0.0
        self.best: dict[str, float] = {}
        self._seconds_to_finish = _SECONDS_TO_SAVE
        self._last_step_ended = 0.0
        self._validated_at = -1
        for network in networks.values():
            network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for optimizer in optimizers.values():
            for group in optimizer.param_groups:
                group["initial_lr"] = group["lr"]
        self.add_event_handler(Events.ITERATION_STARTED, self._set_learning_rate)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
        self.add_event_handler(Events.EPOCH_COMPLETED | Events.TERMINATE, self._validate)
        self._register_handlers(train_handlers or [])

    def run(self) -> None:  # type: ignore[override]
        if self.progress >= 1 or self.state.epoch >= self.state.max_epochs:
            logger.warning("This run has already finished: no steps remain. Train into a new folder to go on.")
            return
        crops = [dataset for dataset in self.loader.datasets.values() if isinstance(dataset, CropDataset)]
        fields = [field for dataset in crops for field in dataset.fields]
        if crops and not any((field["label"] > 0).any() for field in fields if "label" in field):
            raise StainsegError("the training labels hold no nuclei; give masks with 0 for background")
        keep_freed_memory()
        self.loader.first_step = self.state.iteration
        if self.state.iteration == 0:
            self._validate()
        self._last_step_ended = time.monotonic()
        super().run()
        if self.state.rank == 0 and not self.best:
            raise StainsegError("validation rejected every checkpoint, so no bundle was written; use --init none")

    def autocast(self) -> torch.autocast:
        return mixed_precision(self.state.device, self.mixed)

    def on_device(self, images: torch.Tensor) -> torch.Tensor:
        return images.to(self.state.device, memory_format=torch.channels_last)

    def descend(self, optimizer: Optimizer, losses: Mapping[str, torch.Tensor]) -> dict[str, float]:
        """Take one step down the sum of `losses`, with the gradient averaged over all processes."""
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        parameters = [param for group in optimizer.param_groups for param in group["params"] if param.grad is not None]
        if dist.is_initialized():
            for parameter in parameters:
                dist.all_reduce(parameter.grad.div_(dist.get_world_size()))
        if not torch.isfinite(nn.utils.clip_grad_norm_(parameters, max_norm=1000.0)):
            raise StainsegError(
                f"the loss or its gradient is not finite at step {self.state.iteration}; the last good checkpoint "
                "and the best weights are kept. Lower learning_rate and train into a new folder"
            )
        optimizer.step()
        return {name: loss.item() for name, loss in losses.items()}

    def snapshot(self) -> dict[str, Any]:
        """All that a later process needs to go on from here."""
        return {
            "networks": {name: network.state_dict() for name, network in self.networks.items()},
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "iteration": self.state.iteration,
            "progress": self.progress,
            "seconds": self.budget.spent,
            "seconds_to_finish": self._seconds_to_finish,
            "best": self.best,
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        for name, network in self.networks.items():
            network.load_state_dict(snapshot["networks"][name])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(snapshot["optimizers"][name])
        self.state.iteration = snapshot["iteration"]
        self.state.epoch = snapshot["iteration"] // self.state.epoch_length
        self.progress, self.best = snapshot["progress"], snapshot["best"]
        self.budget.spent_before += snapshot["seconds"]
        self._seconds_to_finish = snapshot["seconds_to_finish"]

    def _set_learning_rate(self) -> None:
        warm = min(1.0, 0.05 + self.progress / _WARM_UP)
        factor = warm * min(1.0, (1 - self.progress) / (1 - self.decay_from))
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = factor * group["initial_lr"]

    def _advance(self) -> None:
        """Move `progress` by this step's share of the steps or the time that was left, whichever is greater."""
        now = time.monotonic()
        took, self._last_step_ended = now - self._last_step_ended, now
        seconds_left = max(0.0, self.budget.left - self._seconds_to_finish)
        by_time = self.progress + (1 - self.progress) * took / (took + seconds_left) if seconds_left else 1.0
        progress = torch.tensor(
            max(by_time, self.state.iteration / (self.state.max_epochs * self.state.epoch_length)), dtype=torch.float64
        )
        if dist.is_initialized():
            progress = progress.to(self.state.device)
            dist.all_reduce(progress, dist.ReduceOp.MAX)  # the processes' clocks differ, but they must stop together
        self.progress = progress.item()
        if self.progress >= 1:
            self.terminate()

    def _validate(self) -> None:
        if self.state.rank != 0 or self._validated_at == self.state.iteration:
            return
        self._validated_at = self.state.iteration
        started = time.monotonic()
        self.validator.run()
        scores = self.validator.state.metrics
        if rejection := self.validator.rejection:
            logger.warning("The weights of step %d are rejected: %s", self.state.iteration, rejection)
        elif not self.best or scores["score"] > self.best["score"]:
            self.best = {**scores, "step": self.state.iteration}
            self.fire_event(Validation.IMPROVED)
        self.fire_event(Validation.SCORED)
        self._seconds_to_finish = time.monotonic() - started + _SECONDS_TO_SAVE


class SegmentationTrainer(BudgetedTrainer):
    def __init__(
        self, network: nn.Module, optimizer: Optimizer, loss_function: nn.Module, inferer: Inferer, **common: Any
    ) -> None:
        self.network, self.optimizer, self.loss_function, self.inferer = network, optimizer, loss_function, inferer
        super().__init__(networks={"network": network}, optimizers={"network": optimizer}, **common)

    def _iteration(self, engine: Trainer, batch: dict[str, Any]) -> dict[str, float]:
        crops = batch["labelled"]
        self.network.train()
        with self.autocast():
            maps = self.inferer(self.on_device(crops["image"]), self.network)
        return self.descend(self.optimizer, self.loss_function(maps, crops["label"].to(self.state.device)))
