"""What all trainers share: the schedule, validation, the best weights and the verdict."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import torch
import torch.distributed as dist
from ignite.engine import EventEnum, Events
from monai.engines import Trainer
from torch import nn
from torch.optim import Optimizer

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks.precision import mixed_precision
from stainseg_monai.training.anchor import Anchor
from stainseg_monai.training.budget import Budget
from stainseg_monai.training.data.datasets import CropLoader
from stainseg_monai.training.processes import Losses, Objective
from stainseg_monai.training.verdict import UNCHANGED, Outcome, Verdict

logger = logging.getLogger(__name__)

_WARM_UP = 0.02
_SECONDS_TO_SAVE = 2.0

Findings = dict[str, list[float]]  # each measure's value on each independent unit of the validation data


class RunEvents(EventEnum):
    """In the order in which they first come. Only the first fires in every process of a distributed run."""

    OPENING = "run_opening"  # nothing is written yet
    BEGUN = "run_begun"
    IMPROVED = "validation_improved"
    SCORED = "validation_scored"


class Validator(Protocol):
    """`run` leaves scores in `state.metrics`, among them the `score` whose highest value marks the best weights."""

    state: Any
    panels: dict[str, torch.Tensor]
    findings: Findings

    @property
    def rejection(self) -> str | None:
        """Why the weights just scored must not be kept, if so."""

    @property
    def digest(self) -> str:
        """Identifies the validation data."""

    def run(self) -> None: ...

    def baseline(self) -> Findings:
        """What training has to beat. It is asked for just after the starting weights were scored."""

    def judge(self, before: Findings, after: Findings) -> Verdict: ...


class BudgetedTrainer(Trainer):
    """Trains until the steps or the minutes run out, with the learning rate scheduled on whichever end is nearer.

    Validation runs before the first step, after every epoch and at the end. Subclasses supply `_iteration`, which
    calls `descend` and returns the losses by name.

    Args:
        device: where to train.
        max_epochs: the most epochs.
        epoch_length: the steps in an epoch.
        train_data_loader: gives the batches.
        networks: all that is trained, by name.
        optimizers: by name.
        validator: scores the weights.
        budget: the limit on time.
        decay_from: the share of the run for which the learning rate holds; it then falls linearly to zero.
        mixed: whether to use bfloat16 where the hardware has it.
        anchor: the guard against forgetting.
        keep_last: whether the last weights are kept even if earlier ones scored higher.
        train_handlers: handlers with an `attach` method.

    Attributes:
        progress: the share of the run that is done.
        best: the validation scores of the weights that are kept, and their `step`.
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
        anchor: Anchor | None = None,
        keep_last: bool = False,
        train_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(device, max_epochs, train_data_loader, epoch_length, event_names=[RunEvents], decollate=False)
        self.loader, self.networks, self.optimizers, self.anchor = train_data_loader, networks, optimizers, anchor
        self.validator, self.budget, self.decay_from, self.mixed = validator, budget, decay_from, mixed
        self.keep_last = keep_last
        self.progress = 0.0
        self.best: dict[str, float] = {}
        self.while_running = ExitStack()  # handlers put here what must be released when the run ends
        self._findings: dict[str, Findings] = {}  # `before` training, and `after` it for the best weights
        self._objectives: dict[str, Objective] = {}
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
        with self.while_running:
            self.check_data()
            self.fire_event(RunEvents.OPENING)
            if self.progress >= 1 or self.state.epoch >= self.state.max_epochs:
                logger.warning("This run has already finished: no steps remain. Train into a new folder to go on.")
            else:
                self._train()
        if self.state.rank == 0 and not self.best:
            raise StainsegError("validation rejected every checkpoint, so no bundle was written; use --init none")

    def check_data(self) -> None:
        """Raise if the data cannot be learnt from. Nothing is written before this has passed."""

    def prepare(self) -> None:
        """Do what must come between opening the run's folder and its first validation."""

    def _train(self) -> None:
        if self.state.rank == 0:
            self.fire_event(RunEvents.BEGUN)
        self.prepare()
        self.loader.first_step = self.state.iteration
        if self.state.iteration == 0:
            self._validate()
        self._last_step_ended = Budget.clock()
        super().run()

    @property
    def verdict(self) -> Verdict:
        """Whether the weights that are kept are better than what there was before."""
        if self.best["step"] == 0:
            return UNCHANGED
        if self._findings.keys() != {"before", "after"}:
            return Verdict(Outcome.UNSURE, "The run began under stainseg 0.2.0, which kept no scores to compare with.")
        return self.validator.judge(**self._findings)

    def print_verdict(self) -> None:
        if self.state.rank == 0 and self.best:
            print(self.verdict)

    def enter_training_mode(self) -> None:
        for network in self.networks.values():
            network.train()
        if self.anchor:
            self.anchor.freeze()

    def on_device(self, images: torch.Tensor) -> torch.Tensor:
        return images.to(self.state.device, memory_format=torch.channels_last)

    def descend(self, name: str, compute_losses: Callable[[], Losses]) -> dict[str, float]:
        """Take one step of the optimizer `name` down the sum of the losses, averaged over all processes."""
        optimizer = self.optimizers[name]
        if name not in self._objectives:
            self._objectives[name] = Objective(optimizer)
        objective = self._objectives[name]
        optimizer.zero_grad()
        with mixed_precision(self.state.device, self.mixed):
            losses = objective(compute_losses)
        torch.stack(list(losses.values())).sum().backward()
        if not torch.isfinite(nn.utils.clip_grad_norm_(objective.parameters, max_norm=1000.0)):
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
            "anchor": self.anchor.state_dict() if self.anchor else {},
            "iteration": self.state.iteration,
            "progress": self.progress,
            "seconds": self.budget.spent,
            "seconds_to_finish": self._seconds_to_finish,
            "best": self.best,
            "findings": self._findings,
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Go on from a `snapshot`. One of format 1 has neither an anchor nor findings."""
        for name, network in self.networks.items():
            network.load_state_dict(snapshot["networks"][name])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(snapshot["optimizers"][name])
        if self.anchor:
            self.anchor.load_state_dict(snapshot.get("anchor", {}))
        self.state.iteration = snapshot["iteration"]
        self.state.epoch = snapshot["iteration"] // self.state.epoch_length
        self.progress, self.best, self._findings = snapshot["progress"], snapshot["best"], snapshot.get("findings", {})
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
        now = Budget.clock()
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
        started = Budget.clock()
        self.validator.run()
        scores = self.validator.state.metrics
        if self.state.iteration == 0:
            self._findings["before"] = self.validator.baseline()
        if rejection := self.validator.rejection:
            logger.warning("The weights of step %d are rejected: %s", self.state.iteration, rejection)
        elif not self.best or self.keep_last or scores["score"] > self.best["score"]:
            self.best, self._findings["after"] = {**scores, "step": self.state.iteration}, self.validator.findings
            self.fire_event(RunEvents.IMPROVED)
        self.fire_event(RunEvents.SCORED)
        self._seconds_to_finish = Budget.clock() - started + _SECONDS_TO_SAVE
