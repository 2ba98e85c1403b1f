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
    """`path` is a labelled folder, a manifest or a folder of images. `classes` gives each class its type."""

    path: str
    mpp: float | None = None
    classes: Mapping[Any, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LabellerRecipe:
    """`shares` gives each labelled set's part of the crops, and `strength` scales the augmentation.

    `imagenet` names the encoder's first weights, on Hugging Face or as a `.safetensors` file; None starts at random.
    """

    shares: Mapping[str, float]
    seconds: float
    batch_size: int = 32
    crop_size: int = 256
    learning_rate: float = 0.001
    strength: float = 0.9
    imagenet: str | None = "timm/convnext_tiny.fb_in22k"
    widths: Sequence[int] = (96, 192, 384, 768)
    depths: Sequence[int] = (3, 3, 9, 3)

    @property
    def habits(self) -> list[str]:
        return [COMMON_HABIT, *self.shares]


@dataclass(frozen=True)
class BankRecipe:
    """`shares` may name unlabelled sets too. The labels are the mean over the labeller's `habits`."""

    shares: Mapping[str, float]
    habits: Sequence[str] = (COMMON_HABIT, COMMON_HABIT)
    crops: int = 48000
    batch_size: int = 64
    crop_size: int = 160


@dataclass(frozen=True)
class NetworkRecipe:
    seconds: float
    widths: Sequence[int] = (32, 64, 96)
    batch_size: int = 48
    learning_rate: float = 0.004
    strength: float = 1.0
    type_weight: float = 0.2


@dataclass(frozen=True)
class Recipe:
    """The data, the three stages, and what the trained bundle's metadata is to say."""

    types: Sequence[str]
    sets: Mapping[str, DataSet]
    labeller: LabellerRecipe
    bank: BankRecipe
    network: NetworkRecipe
    thresholds: Mapping[str, float]
    seed: int = 0

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        stages = {"labeller": LabellerRecipe, "bank": BankRecipe, "network": NetworkRecipe}
        try:
            given = yaml.safe_load(path.read_bytes())
            given["sets"] = {name: DataSet(**settings) for name, settings in given["sets"].items()}
            recipe = cls(**given | {name: stage(**given[name]) for name, stage in stages.items()})
            recipe._check()
        except (OSError, yaml.YAMLError, TypeError, KeyError, AttributeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            raise StainsegError(
                f"{path}: not a usable recipe ({cause}); start from one in configs/distillation"
            ) from error
        return recipe

    def lasting(self, minutes: float) -> "Recipe":
        """With the two trainings scaled to take this long together."""
        if not minutes > 0:
            raise StainsegError(f"--minutes must be more than 0, not {minutes:g}")
        scale = 60 * minutes / (self.labeller.seconds + self.network.seconds)
        labeller = replace(self.labeller, seconds=scale * self.labeller.seconds)
        return replace(self, labeller=labeller, network=replace(self.network, seconds=scale * self.network.seconds))

    def _check(self) -> None:
        if unknown := {*self.labeller.shares, *self.bank.shares} - {*self.sets}:
            raise ValueError(f"{min(unknown)} has a share but is not among the sets")
        if unknown := {*self.bank.habits} - {*self.labeller.habits}:
            raise ValueError(f"the habit {min(unknown)} is no set of the labeller's")
        if unknown := {name for one in self.sets.values() for name in one.classes.values()} - {*self.types}:
            raise ValueError(f"{min(unknown)} is not among the types")
        if self.labeller.crop_size % 32 or self.bank.crop_size % 16 or self.network.batch_size % 4:
            raise ValueError("the two crop sizes must be multiples of 32 and 16, and the last batch_size of 4")
