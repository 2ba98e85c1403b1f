"""Rules that decide which of a teacher's labels to learn from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from stainseg_monai.core.errors import StainsegError

THETA, MU = 0.7, 0.6
MIN_AGREEMENT = 0.75


@dataclass(frozen=True)
class Evidence:
    """What the teacher's probabilities of nucleus say about one patch."""

    confident_background: float  # the share of pixels that reach THETA as background
    confident: float  # the same, as either class
    agreement: float  # the mean Dice of each view's nuclei with the consensus; 1 if there are none

    @classmethod
    def of(cls, views: np.ndarray) -> "Evidence":
        """`views` is V×H×W, under different flips and stains."""
        mean = views.mean(axis=0)
        found, consensus = views > 0.5, mean > 0.5
        dice = (2 * (found & consensus).sum((1, 2)) + 20) / (found.sum((1, 2)) + consensus.sum() + 20)
        background = float((1 - mean >= THETA).mean())
        return cls(background, background + float((mean >= THETA).mean()), float(dice.mean()))


@dataclass(frozen=True)
class Rule:
    """How labels are made, and the `objection` that gives the reason for dropping a patch, if there is one."""

    objection: Callable[[Evidence], str | None]
    uses_views: bool = False  # average over flips and restaining
    doubt_below: float = 0.0  # nuclei of less confidence are left unannotated
    doubt_above: float = 1.0  # and so is background, away from nuclei, with a higher probability of nucleus
    thresholds: Mapping[str, float] = field(default_factory=dict)  # in place of the decoder's own


def _paper(evidence: Evidence) -> str | None:
    return f"under {MU:.0%} is confident background" if evidence.confident_background < MU else None


def _agreement(evidence: Evidence) -> str | None:
    if evidence.confident < MU:
        return f"under {MU:.0%} is confident"
    return f"views agree to a Dice under {MIN_AGREEMENT}" if evidence.agreement < MIN_AGREEMENT else None


_AGREEMENT = Rule(_agreement, uses_views=True, doubt_below=0.35, doubt_above=0.2)
RULES = {
    "agreement": _AGREEMENT,
    # A network that has seen only a few fields is timid on other tissue, and would teach that on.
    "generous": replace(_AGREEMENT, thresholds={"foreground": 0.35, "centre": 0.2}),
    "paper": Rule(_paper),
    "all": Rule(lambda _: None),
}
DEFAULT_RULE = "agreement"


def rule_named(name: str) -> Rule:
    if name not in RULES:
        raise StainsegError(f"unknown rule {name!r}; use {', '.join(RULES)}")
    return RULES[name]
