"""The settings of a distillation, and the YAML file that holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from stainseg_monai.core.errors import StainsegError

COMMON_HABIT = "any"  # learnt from a share of the crops of every set


@dataclass(frozen=True)
class DataSet:
    """`path` is a labelled folder, a manifest or a folder of images. `classes` gives each class its type.

    A set that is not `labelled` is read without labels. If a set has no outlines, `outlined_by` may name a model, as
    `--model` does, that draws them.
    """

    path: str
    mpp: float | None = None
    classes: Mapping[Any, str] = field(default_factory=dict)
    labelled: bool = True
    outlined_by: str | None = None


@dataclass(frozen=True)
class SupervisedRecipe:
    """`shares` gives each labelled set's part of the crops, and `strength` scales the augmentation.

    `crop_size` is in pixels of 0.25 µm, and `crowding` is the share of crops whose nuclei are doubled.
    """

    shares: Mapping[str, float]
    seconds: float
    batch_size: int = 32
    crop_size: int = 256
    learning_rate: float = 0.001
    strength: float = 0.9
    crowding: float = 0.0
    type_weight: float = 0.5


@dataclass(frozen=True)
class LabellerRecipe(SupervisedRecipe):
    """`imagenet` names the encoder's first weights, on Hugging Face or as a `.safetensors` file, or is None."""

    imagenet: str | None = "timm/convnext_tiny.fb_in22k"
    widths: Sequence[int] = (96, 192, 384, 768)
    depths: Sequence[int] = (3, 3, 9, 3)

    @property
    def habits(self) -> list[str]:
        return [COMMON_HABIT, *self.shares]


@dataclass(frozen=True)
class TuningRecipe(SupervisedRecipe):
    """`teacher` names a model, as `--model` does, whose maps are learnt beside the labels."""

    teacher: str | None = None


@dataclass(frozen=True)
class BankRecipe:
    """`shares` may name unlabelled sets too. The labels are the mean over the labeller's `habits`."""

    shares: Mapping[str, float]
    habits: Sequence[str] = (COMMON_HABIT, COMMON_HABIT)
    crops: int = 48000
    batch_size: int = 64
    crop_size: int = 160


@dataclass(frozen=True)
class TeachingRecipe:
    seconds: float
    batch_size: int = 48
    learning_rate: float = 0.004
    strength: float = 1.0
    type_weight: float = 0.2


_STAGES = {"labeller": LabellerRecipe, "bank": BankRecipe, "teaching": TeachingRecipe, "tuning": TuningRecipe}


@dataclass(frozen=True)
class Recipe:
    """The data, the network and the stages: `labeller`, `bank` and `teaching` together, or `tuning`, or all four.

    `init` names the weights that the fast network starts from, as `--model` does, and `init_share` of them is
    mixed back in at the end. `widths` are by default those of `init`, which is pruned to narrower ones.
    `centre_share` of the centre's logit is added to the foreground's last of all.
    `thresholds` and `standardization` go into the trained bundle's metadata.
    """

    types: Sequence[str]
    sets: Mapping[str, DataSet]
    thresholds: Mapping[str, float]
    standardization: str | None = None
    widths: Sequence[int] | None = None
    init: str | None = None
    init_share: float = 0.0
    centre_share: float = 0.0
    labeller: LabellerRecipe | None = None
    bank: BankRecipe | None = None
    teaching: TeachingRecipe | None = None
    tuning: TuningRecipe | None = None
    seed: int = 0

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        try:
            given = yaml.safe_load(path.read_bytes())
            given["sets"] = {name: DataSet(**settings) for name, settings in given["sets"].items()}
            recipe = cls(**given | {name: stage(**given[name]) for name, stage in _STAGES.items() if name in given})
            recipe._check()
        except (OSError, yaml.YAMLError, TypeError, KeyError, AttributeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            raise StainsegError(
                f"{path}: not a usable recipe ({cause}); start from one in configs/distillation"
            ) from error
        return recipe

    @property
    def labelled_sets(self) -> set[str]:
        """The sets whose own labels a stage learns."""
        learnt = {name for stage in (self.labeller, self.tuning) if stage for name in stage.shares}
        return learnt - {name for name, one in self.sets.items() if not one.labelled}

    def lasting(self, minutes: float) -> "Recipe":
        """With the trainings scaled to take this long together."""
        if not minutes > 0:
            raise StainsegError(f"--minutes must be more than 0, not {minutes:g}")
        timed = {name: stage for name in ("labeller", "teaching", "tuning") if (stage := getattr(self, name))}
        scale = 60 * minutes / sum(stage.seconds for stage in timed.values())
        return replace(self, **{name: replace(stage, seconds=scale * stage.seconds) for name, stage in timed.items()})

    def _check(self) -> None:
        distilling = [stage for stage in (self.labeller, self.bank, self.teaching) if stage]
        if len(distilling) not in (0, 3) or not (distilling or self.tuning):
            raise ValueError("it needs labeller, bank and teaching together, or tuning")
        shared = {name for stage in (self.labeller, self.bank, self.tuning) if stage for name in stage.shares}
        if unknown := shared - {*self.sets}:
            raise ValueError(f"{min(unknown)} has a share but is not among the sets")
        if self.bank and self.labeller and (unknown := {*self.bank.habits} - {*self.labeller.habits}):
            raise ValueError(f"the habit {min(unknown)} is no set of the labeller's")
        if unknown := {name for one in self.sets.values() for name in one.classes.values()} - {*self.types}:
            raise ValueError(f"{min(unknown)} is not among the types")
        if any(stage.crop_size % 32 for stage in (self.labeller, self.bank, self.tuning) if stage):
            raise ValueError("each crop_size must be a multiple of 32")
