"""The folder that a run trains into: a bundle, with the checkpoint and the logs under `training/`."""

import pickle
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from stainseg_monai.core.bundle import DEFAULT_WEIGHTS, Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard

CHECKPOINT_FORMAT = 2
CHECKPOINT = Path("training") / "checkpoint.pt"
THREE_SGAN_RECORD = Path("training") / "3sgan.json"
_CHECKPOINT_KEYS = {"format", "identity", "networks", "optimizers", "progress"}


class RunFolder:
    """A new or empty folder, or one that holds a run of ours. Any other is refused before anything is written.

    Args:
        path: the folder.

    Attributes:
        stored: what the folder's checkpoint holds besides its tensors; empty for a new run.
        guard: every file of the run is written through it.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(str(path))  # MONAI's command line makes a number of a folder named `2024`
        self.checkpoint = self.path / CHECKPOINT
        saved = self.read_checkpoint() or {}
        self.stored = {key: value for key, value in saved.items() if key not in ("networks", "optimizers", "anchor")}
        if not self.stored and not (self.path / THREE_SGAN_RECORD).is_file():
            require_empty(self.path)
        # 0.2.0 recorded no checksums, so a file in the way of one of its runs is set aside, in case it was edited.
        self.guard = Guard(is_legacy=lambda _: self.began_in_format_1)

    @property
    def began_in_format_1(self) -> bool:
        """Such a run recorded nothing of its data's content, and goes on with the splits that it had."""
        return self.stored.get("format") == 1 or self.stored.get("began_in_format_1", False)

    @cached_property
    def bundle(self) -> Bundle | None:
        """The bundle that the run had written when this process began."""
        is_whole = all((self.path / file).is_file() for file in ("configs/metadata.json", f"models/{DEFAULT_WEIGHTS}"))
        return Bundle(self.path) if self.stored.get("best") and is_whole else None

    def read_checkpoint(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        unusable = StainsegError(f"{self.checkpoint}: is damaged, or not a checkpoint of stainseg; name a new folder")
        try:
            saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
            raise unusable from error
        if not isinstance(saved, dict) or not saved.keys() >= _CHECKPOINT_KEYS:
            raise unusable
        if saved["format"] > CHECKPOINT_FORMAT:
            raise StainsegError(f"{self.checkpoint}: written by a newer stainseg; install that version to resume it")
        return saved

    def adopt_format_1(self) -> None:
        """Record as ours the files of a format 1 run that are provably unchanged: an export is named by its weights."""
        self.guard.adopt(self.checkpoint)
        for root in (self.path, self.path / "reverse"):
            if (root / "models" / DEFAULT_WEIGHTS).is_file() and (bundle := Bundle(root)).onnx.is_file():
                self.guard.adopt(*filter(Path.is_file, (bundle.weights, bundle.onnx, bundle.int8_onnx)))


def other_run(folder: Path, changed: Iterable[str]) -> StainsegError:
    """The refusal to resume a run whose data or settings have `changed`."""
    return StainsegError(
        f"{folder}: holds a run on other data or settings, which differs in {', '.join(dict.fromkeys(changed))}; "
        "repeat those to resume it, or name a new folder"
    )


def require_empty(folder: Path) -> None:
    """Refuse a folder that holds any file but hidden ones."""
    if folder.exists() and not folder.is_dir():
        raise StainsegError(f"{folder}: is a file; name a new folder")
    if any(not file.name.startswith(".") and not file.is_dir() for file in folder.rglob("*")):
        raise StainsegError(f"{folder}: holds files that are not from this training run; name a new folder")
