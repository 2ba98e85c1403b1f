"""Save a run after each validation, and resume it if its data and settings are the same."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from monai.transforms import Transform

from stainseg_monai.core.atomic import locked
from stainseg_monai.training.data.fingerprints import digest_of
from stainseg_monai.training.run_folder import CHECKPOINT_FORMAT, RunFolder, other_run
from stainseg_monai.training.trainer import BudgetedTrainer, RunEvents

logger = logging.getLogger(__name__)


class Checkpoints:
    """Resumes the run in `folder`, and refuses to if anything that shapes the result has changed.

    It compares the content of the data, `settings`, and the numbers that the augmentation, losses and optimizers were
    built with. Only hashes of them are stored. An unfinished run may be given other epochs or minutes.

    Args:
        folder: the run's folder.
        settings: the config's settings that matter, by name, as plain data.
    """

    def __init__(self, folder: RunFolder, settings: Mapping[str, Any]) -> None:
        self._folder, self._settings = folder, settings
        self._identity: dict[str, str] = {}
        self._length: dict[str, float | None] = {}

    def attach(self, trainer: BudgetedTrainer) -> None:
        trainer.add_event_handler(RunEvents.OPENING, self._open)
        # The first checkpoint comes before any other file, and marks the folder as this run's.
        trainer.add_event_handler(RunEvents.BEGUN | RunEvents.SCORED, self._save)

    def _open(self, trainer: BudgetedTrainer) -> None:
        self._identity = {name: digest_of(value) for name, value in (*self._settings.items(), *_recipe(trainer))}
        self._length = {"epochs": trainer.state.max_epochs, "minutes": trainer.budget.minutes}
        if trainer.state.rank == 0:
            trainer.while_running.enter_context(locked(self._folder.checkpoint))
        saved = self._folder.read_checkpoint()
        if saved and (saved["iteration"] or saved["best"]):
            if saved["format"] == 1:
                self._check_format_1(saved, trainer)
            else:
                self._check(saved)
            try:
                trainer.restore(saved)
            except (RuntimeError, KeyError, ValueError) as error:
                raise other_run(self._folder.path, ["the networks"]) from error
            if saved["format"] == 1 and trainer.state.rank == 0:
                self._folder.adopt_format_1()
            logger.info("Resuming from step %d", trainer.state.iteration)
        if dist.is_initialized():
            dist.barrier()  # every process has read the checkpoint before the first one writes it again

    def _check(self, saved: Mapping[str, Any]) -> None:
        # A name that only one side has came or went with a release, and tells nothing.
        changed = [name for name, digest in self._identity.items() if saved["identity"].get(name, digest) != digest]
        if saved["progress"] >= 1:
            changed += [name for name, value in self._length.items() if saved["length"][name] != value]
        if changed:
            named = [name for name in changed if name in self._settings] or [name.split("/")[0] for name in changed]
            raise other_run(self._folder.path, named)

    def _check_format_1(self, saved: Mapping[str, Any], trainer: BudgetedTrainer) -> None:
        """Format 1 knew its data by their paths alone, so the files' times are all there is to go by."""
        written = self._folder.checkpoint.stat().st_mtime
        files = [file for dataset in trainer.loader.datasets.values() for file in dataset.files]
        if saved["progress"] >= 1 and any(file.stat().st_mtime > written for file in files):
            raise other_run(self._folder.path, ["files that are newer than the run"])
        logger.warning(
            "%s: stainseg 0.2.0 began this run, and did not record enough to check that its data and settings are "
            "these. If they are not, name a new folder.",
            self._folder.path,
        )

    def _save(self, trainer: BudgetedTrainer) -> None:
        about = {"identity": self._identity, "length": self._length}
        with self._folder.guard.replacing(self._folder.checkpoint) as scratch, scratch.open("wb") as file:
            marks = {"format": CHECKPOINT_FORMAT, "began_in_format_1": self._folder.began_in_format_1}
            torch.save({**marks, **about, **trainer.snapshot()}, file)


def _recipe(trainer: BudgetedTrainer) -> Iterator[tuple[str, Any]]:
    """The data, and what the run's parts were built with, which covers overrides deep in a config."""
    yield "the validation images or labels", trainer.validator.digest
    for name, dataset in trainer.loader.datasets.items():
        yield f"the training images or labels/{name}", dataset.digest
        steps = getattr(getattr(dataset, "transform", None), "transforms", ())
        # A step that never applies is not listed, so that a release may add one without disowning stopped runs.
        active = [type(step).__name__ for step in steps if getattr(step, "prob", 1)]
        yield f"the augmentation/{name}/steps", active
        for step in steps:
            yield from _numbers(f"the augmentation/{name}/{type(step).__name__}", step)
    for name, optimizer in trainer.optimizers.items():
        groups = [
            [group.get(key) for key in ("initial_lr", "betas", "weight_decay")] for group in optimizer.param_groups
        ]
        yield f"the optimizer/{name}", [type(optimizer).__name__, groups]
    for name, part in vars(trainer).items():
        if "loss" in name:
            yield f"the losses/{name}", [type(part).__name__, getattr(part, "weights", None)]
    yield "the schedule", [trainer.state.epoch_length, trainer.decay_from, trainer.keep_last]


def _numbers(prefix: str, transform: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(transform).items():
        if isinstance(value, Transform):
            yield from _numbers(f"{prefix}/{name}", value)
        elif isinstance(value, int | float) and not name.startswith("_"):
            yield f"{prefix}/{name}", f"{value:.6g}"
