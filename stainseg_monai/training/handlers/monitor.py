"""Report a run's losses, scores and pictures to the log and to TensorBoard."""

import logging
from collections import Counter
from functools import cached_property
from pathlib import Path

from ignite.engine import Events
from torch.utils.tensorboard import SummaryWriter

from stainseg_monai.training.trainer import BudgetedTrainer, Validation

logger = logging.getLogger(__name__)

_STEPS_PER_POINT = 25
_PICTURE = (..., slice(384), slice(384))


class Monitor:
    def __init__(self, output_dir: str | Path) -> None:
        self._log_dir = Path(output_dir) / "training" / "tensorboard"
        self._losses: Counter[str] = Counter()
        self._steps = 0

    def attach(self, trainer: BudgetedTrainer) -> None:
        if trainer.state.rank != 0:
            return
        # Points that a killed run wrote after its last checkpoint are dropped.
        self._purge_from = trainer.state.iteration + 1 if trainer.state.iteration else None
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._record_step)
        trainer.add_event_handler(Validation.SCORED, self._record_validation)

    @cached_property
    def _writer(self) -> SummaryWriter:
        return SummaryWriter(str(self._log_dir), purge_step=self._purge_from)

    def _record_step(self, trainer: BudgetedTrainer) -> None:
        self._losses.update(trainer.state.output)
        self._steps += 1
        if self._steps == _STEPS_PER_POINT or trainer.progress >= 1:
            for name, total in self._losses.items():
                self._writer.add_scalar(f"loss/{name}", total / self._steps, trainer.state.iteration)
            for name, optimizer in trainer.optimizers.items():
                rate = optimizer.param_groups[0]["lr"]
                self._writer.add_scalar(f"learning_rate/{name}", rate, trainer.state.iteration)
            self._losses, self._steps = Counter(), 0

    def _record_validation(self, trainer: BudgetedTrainer) -> None:
        step, scores = trainer.state.iteration, trainer.validator.state.metrics
        for name, value in scores.items():
            self._writer.add_scalar(f"validation/{name}", value, step)
        for name, panel in trainer.validator.panels.items():
            self._writer.add_image(f"validation/{name}", panel[_PICTURE].expand(3, -1, -1), step)
        self._writer.flush()
        summary = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
        logger.info("step %d (%.0f%%, %.1f min): %s", step, 100 * trainer.progress, trainer.budget.spent / 60, summary)
