"""Save a run after each validation, and take it up again."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import torch

from stainseg_monai.core.atomic import whole_file
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.training.trainer import BudgetedTrainer, Validation

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 1
CHECKPOINT = Path("training") / "checkpoint.pt"


class Checkpoints:
    """`identity` is any plain data that makes this run what it is; a checkpoint with another is refused."""

    def __init__(self, output_dir: str | Path, identity: Any) -> None:
        self._output_dir = Path(output_dir)
        self._path = self._output_dir / CHECKPOINT
        self._identity = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()

    def attach(self, trainer: BudgetedTrainer) -> None:
        if self._path.exists():
            self._resume(trainer)
        elif not self._path.parent.exists() and self._output_dir.exists() and any(self._output_dir.iterdir()):
            raise StainsegError(f"{self._output_dir}: holds files that are not a training run's; name a new folder")
        # Marks the folder as a run's before the bundle is written into it.
        trainer.add_event_handler(Validation.IMPROVED, lambda: self._path.parent.mkdir(parents=True, exist_ok=True))
        trainer.add_event_handler(Validation.SCORED, self._save)

    def _resume(self, trainer: BudgetedTrainer) -> None:
        saved = torch.load(self._path, map_location="cpu", weights_only=True)
        if saved["format"] > CHECKPOINT_FORMAT:
            raise StainsegError(f"{self._path}: written by a newer stainseg; upgrade to resume it")
        if saved["identity"] != self._identity:
            raise StainsegError(
                f"{self._output_dir}: holds a run on other data or settings; repeat those to resume it, "
                "or name a new folder"
            )
        trainer.restore(saved)
        logger.info("Resuming from step %d", trainer.state.iteration)

    def _save(self, trainer: BudgetedTrainer) -> None:
        with whole_file(self._path) as scratch:
            torch.save({"format": CHECKPOINT_FORMAT, "identity": self._identity, **trainer.snapshot()}, scratch)
