"""Say in plain words whether training helped: by how much, on what data, and whether that is enough to tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy import stats


class Outcome(StrEnum):
    BETTER = "Better"
    NO_BETTER = "No better"
    UNSURE = "Too little evidence"


@dataclass(frozen=True)
class Verdict:
    """An outcome, and the sentences that give its grounds."""

    outcome: Outcome
    grounds: str

    def __str__(self) -> str:
        return f"{self.outcome}. {self.grounds}"


UNCHANGED = Verdict(
    Outcome.NO_BETTER,
    "No trained weights scored above the starting ones on validation, so the bundle holds those unchanged.",
)


@dataclass(frozen=True)
class Change:
    """One measure before and after training, on the same independent units, such as patients.

    Args:
        measure: its name, as it stands in a sentence.
        before: its value on each unit.
        after: the same, after training.
        margin: a smaller gain than this is not worth having.
        lower_is_better: true for a distance.
    """

    measure: str
    before: Sequence[float]
    after: Sequence[float]
    margin: float = 0.005
    lower_is_better: bool = False

    @property
    def gain(self) -> float:
        return self._sign * float(np.mean(self.after) - np.mean(self.before))

    @property
    def uncertainty(self) -> float:
        """Half the width of the change's paired 95% interval; infinite for one unit."""
        changes = np.subtract(self.after, self.before)
        return float(stats.t.ppf(0.975, len(changes) - 1) * stats.sem(changes)) if len(changes) > 1 else np.inf

    @property
    def outcome(self) -> Outcome:
        if self.gain < self.margin:
            return Outcome.NO_BETTER
        return Outcome.BETTER if self.gain > self.uncertainty else Outcome.UNSURE

    @property
    def is_worse(self) -> bool:
        return -self.gain > max(self.margin, self.uncertainty)

    @property
    def _sign(self) -> int:
        return -1 if self.lower_is_better else 1

    def __str__(self) -> str:
        interval = f" ± {self.uncertainty:.3f}" if np.isfinite(self.uncertainty) else ""
        before, after = np.mean(self.before), np.mean(self.after)
        return f"{self.measure} went from {before:.3f} to {after:.3f} ({after - before:+.3f}{interval})"


def judge(changes: Sequence[Change], rival: str, data: str, doubt: str | None = None) -> Verdict:
    """Better means that some measure clearly gained, and that none clearly lost.

    Args:
        changes: the measures.
        rival: what gave the values before, such as "the starting weights".
        data: what was measured on, such as "4 held-out fields of 3 patients".
        doubt: a sentence on why these data cannot show a gain, if so.
    """
    if not changes:
        return Verdict(Outcome.UNSURE, f"Nothing could be measured on {data}.")
    grounds = f"Against {rival}, on {data}: {'; '.join(map(str, changes))}."
    outcomes = {change.outcome for change in changes}
    if outcomes == {Outcome.NO_BETTER}:
        return Verdict(Outcome.NO_BETTER, grounds)
    if worse := [change.measure for change in changes if change.is_worse]:
        return Verdict(Outcome.NO_BETTER, f"{grounds} The gain costs a clear loss in {' and '.join(worse)}.")
    if doubt is None and Outcome.BETTER not in outcomes:
        doubt = "A gain of that size may be chance; more fields, from more patients, would tell."
    return Verdict(Outcome.UNSURE, f"{grounds} {doubt}") if doubt else Verdict(Outcome.BETTER, grounds)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
