"""What a 3SGAN run is to do: its inputs, and the settings of each stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.training.launch import read_overlay, training_config, unknown_setting
from stainseg_monai.workflows.pseudo_labelling.rules import DEFAULT_RULE, rule_named
from stainseg_monai.workflows.three_sgan import from_scratch

HELD_OUT = 0.2  # of the patients, for validation and again for testing
_MODELS = {"teacher": "teacher", "student": "student", "distilled": "fast"}  # the shipped model of each stage
_TIME_SHARES = {"teacher": 0.27, "student": 0.25, "distilled": 0.38}


@dataclass(frozen=True)
class Plan:
    """The inputs and options of `stainseg train 3sgan`.

    Args:
        labelled: a labelled folder or manifest.
        unlabelled: the lab's other tiles or slides.
        reference: images in the stain to normalize to, or None for the standard stain.
        mpp: the µm per pixel of every image that has none in a manifest.
        default_mpp: the µm per pixel of images that record none.
        classes: new names for the classes in the labels.
        from_shipped: whether each stage starts from its shipped weights, or else from the stage before.
        config: a YAML file with a section for any of `teacher`, `student`, `distilled` and `pseudo_labels`. A stage's
            section holds settings for its train.yaml, or names an overlay file; null leaves the stage out.
        device: where to train.
        as_in_format_2: train as 0.3.0 and earlier releases did, for a run that one of them began.
    """

    labelled: Path
    unlabelled: Path
    reference: Path | None = None
    mpp: float | None = None
    default_mpp: float | None = None
    classes: str | None = None
    from_shipped: bool = True
    config: Path | None = None
    device: str = "auto"
    as_in_format_2: bool = False

    @cached_property
    def sections(self) -> dict[str, Any]:
        sections: dict[str, Any] = {name: {} for name in [*_MODELS, "pseudo_labels"]}
        if self.config is None:
            return sections
        for name, section in read_overlay(self.config).items():
            if name not in sections or not isinstance(section, Mapping | str | None):
                raise StainsegError(f"{self.config}: unknown section {name!r}; use {', '.join(sections)}")
            sections[name] = read_overlay(self.config.parent / section) if isinstance(section, str) else section
        if all(sections[stage] is None for stage in _MODELS):
            raise StainsegError(f"{self.config}: leaves out every stage; keep at least one")
        return sections

    @property
    def stages(self) -> list[str]:
        return [stage for stage in _MODELS if self.sections[stage] is not None]

    @cached_property
    def selection(self) -> dict[str, Any]:
        """The `rule` for keeping model-labelled patches, and the `limit` on their number."""
        rule = "generous" if self.as_in_format_2 and not self.from_shipped else DEFAULT_RULE
        defaults = {"rule": rule, "limit": None}
        for name in (given := self.sections["pseudo_labels"] or {}):
            if name not in defaults:
                raise unknown_setting(str(name), defaults)
        return defaults | given

    @property
    def time_shares(self) -> dict[str, float]:
        """Each stage's share of the run's time. The rest is for labelling."""
        return _TIME_SHARES if self.from_shipped else from_scratch.TIME_SHARES

    def check(self) -> None:
        """Refuse a misspelt setting of any stage before the first one starts."""
        rule_named(self.selection["rule"])
        for stage in self.stages:
            bundle, settings = self.training(stage, None)
            training_config(bundle, **settings)

    def training(self, stage: str, previous: Path | None, **further: Any) -> tuple[str, dict[str, Any]]:
        """The shipped bundle whose config trains `stage`, and the settings to lay over it."""
        own = dict(self.sections[stage])
        if (model := own.pop("model", _MODELS[stage])) not in _MODELS.values():
            raise StainsegError(f"{self.config}: unknown model {model!r}; use {', '.join(_MODELS.values())}")
        settings: dict[str, Any] = {
            "dataset_dir": self.labelled,
            "reference": self.reference,
            "mpp": self.mpp,
            "default_mpp": self.default_mpp,
            "classes": self.classes,
            "device_name": self.device,
            "steps_per_epoch": 250,
            "validation_share": HELD_OUT,
            "test_share": HELD_OUT,
        }
        if self.from_shipped:
            settings |= {"init": f"shipped:{model}", "learning_rate": 0.0015}
        elif self.as_in_format_2:
            settings |= {"init": previous, "retention": 0} | ({} if model == "fast" else {"keep_stain": True})
        else:
            settings |= from_scratch.stage_settings(model, previous)
        if model != "fast":
            settings["unlabelled_dir"] = self.unlabelled
        # What the user's section replaces whole, such as `optimizer`, keeps none of our arguments.
        replaced = {*own, "architecture"} if own.get("init") else set(own)  # a start of their own gives the sizes
        settings = {key: value for key, value in settings.items() if key.partition("::")[0] not in replaced}
        return f"stainseg_{model}", settings | further | own
