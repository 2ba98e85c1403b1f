"""Report a run's losses, scores and pictures, through MONAI's own handlers."""

import logging
from typing import Any

from ignite.engine import Engine
from monai.handlers import StatsHandler, TensorBoardStatsHandler
from torch.utils.tensorboard import SummaryWriter

from stainseg_monai.training.run_folder import RunFolder
from stainseg_monai.training.trainer import BudgetedTrainer, RunEvents

logger = logging.getLogger(__name__)

_STEPS_PER_POINT = 25
_PICTURE = (..., slice(384), slice(384))


class _Prefixed(TensorBoardStatsHandler):
    """Puts its scalars under `tag_name`, so that TensorBoard groups them."""

    def _write_scalar(self, _engine: Engine, writer: Any, tag: str, value: Any, step: int) -> None:
        writer.add_scalar(f"{self.tag_name}/{tag}", value, step)


class Monitor:
    """Logs each validation's scores, and writes those, the losses and pictures for TensorBoard under `training/`.

    MONAI's handlers create their folder when they are built, so this builds them only once the run has begun. It calls
    `StatsHandler` without attaching it, which would turn each of our one-line errors into a traceback.

    Args:
        folder: the run's folder.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._log_dir = folder.checkpoint.parent / "tensorboard"

    def attach(self, trainer: BudgetedTrainer) -> None:
        trainer.add_event_handler(RunEvents.BEGUN, self._begin)

    def _begin(self, trainer: BudgetedTrainer) -> None:
        # Points that a killed run wrote after its last checkpoint are dropped.
        purge_from = trainer.state.iteration + 1 if trainer.state.iteration else None
        writer = trainer.while_running.enter_context(SummaryWriter(str(self._log_dir), purge_step=purge_from))

        def is_due(_: Engine, step: int) -> bool:
            return step % _STEPS_PER_POINT == 0 or step == 1

        def rates(_: Any) -> dict[str, float]:
            return {name: optimizer.param_groups[0]["lr"] for name, optimizer in trainer.optimizers.items()}

        for tag, values in (("loss", dict), ("learning_rate", rates)):
            _Prefixed(writer, iteration_log=is_due, epoch_log=False, output_transform=values, tag_name=tag).attach(
                trainer
            )

        def step(_: int) -> int:
            return trainer.state.iteration

        def place(_: int) -> str:
            return f"step {trainer.state.iteration}, {trainer.progress:.0%}, {trainer.budget.spent / 60:.1f} min"

        scores = _Prefixed(writer, global_epoch_transform=step, tag_name="validation")
        printer = StatsHandler(global_epoch_transform=place, name=logger.name)

        def report() -> None:
            validator: Any = trainer.validator
            for name, panel in validator.panels.items():
                writer.add_image(f"validation/{name}", panel[_PICTURE].expand(3, -1, -1), trainer.state.iteration)
            scores.epoch_completed(validator)
            printer.epoch_completed(validator)

        trainer.add_event_handler(RunEvents.SCORED, report)
