"""The settings of a 3SGAN run that starts from no trained weights.

Such a run is short of steps, and its few fields show few stains and few kinds of nuclei. So it takes many small steps,
trains the cycle in only some of them, and adds to what the fields show.
"""

from pathlib import Path
from typing import Any

from stainseg_monai.core.bundle import Bundle

TIME_SHARES = {"teacher": 0.2, "student": 0.22, "distilled": 0.48}

_EVERY_STAGE = {
    "retention": 0,  # the stage before knows nothing but this run's data
    "keep_last": True,  # a few validation fields cannot show what the unlabelled tissue has taught
    "steps_per_epoch": 2000,
    "crop_size": 80,
    "learning_rate": 0.008,
    "optimizer::narrowest": 16,
    "max_zoom": 1.5,
    "chromatin_prob": 0.25,
    "painting_prob": 0.3,
    "palette_prob": 0.5,
    "stain_strength": 0.6,
}
_FIRST_STAGE = {"painting_prob": 0.5, "palette_prob": 0.7}
_WIDTHS = [16, 48, 80]
_FAST = {"batch_size": 4}
_GENERATOR = {
    "batch_sizes": {"labelled": 4, "source": 1, "target": 1},
    "cycle_every": 10,
    "restore_every": 5,
    "restyle_strength": 0.8,
    "keep_stain": True,
}
# A crop fills one window of attention, so that none of the transformer's work is spent on padding.
_STUDENT = {"architecture::window_px": 64, "crop_size": 64, "batch_sizes": {"labelled": 6, "source": 1, "target": 1}}
_BY_MODEL: dict[str, dict[str, Any]] = {"fast": _FAST, "teacher": _GENERATOR, "student": _GENERATOR | _STUDENT}


def stage_settings(model: str, previous: Path | None = None) -> dict[str, Any]:
    """The settings to lay over the train.yaml of the shipped `model`, for a stage that goes on from `previous`."""
    settings = _EVERY_STAGE | _BY_MODEL[model] | {"init": previous, "architecture::widths": _WIDTHS}
    if previous:
        return settings | {"architecture::widths": Bundle(previous).architecture.get("widths", _WIDTHS)}
    # A first stage without unlabelled tissue to take colours from has to make up more of its own.
    return settings | _FIRST_STAGE | ({"stain_strength": 1.0} if model == "fast" else {})
