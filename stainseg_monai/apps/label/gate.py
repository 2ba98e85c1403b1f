"""Decide whether a newly trained model is served, and say why in plain words."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stainseg_monai.metrics.detection import detection_scores, pooled
from stainseg_monai.training.verdict import Change, Outcome, counted
from stainseg_monai.workflows.nuclei_scores import FieldScore, NucleiScores

# Outlines that the user left alone are the served model's own, so it matches them to the pixel, and any other model
# would lose. Agreement closer than this is therefore no advantage.
AJI_CEILING = 0.8
_WEIGHTS = {"aji": 1.0, "detection": 0.5, "types": 0.25}
_MEASURES = {"aji": "AJI", "detection": "detection F1", "types": "the share of nuclei typed right"}


def judge_round(served: NucleiScores, candidate: NucleiScores) -> dict[str, Any]:
    """Compare scores on the held-back labels. Return `accepted`, the `verdict`, and each measure's two values."""
    before, after = _measures(served.fields, served.types), _measures(candidate.fields, served.types)
    names = [name for name in _MEASURES if name in before and name in after]
    accepted = _merit(after, names) >= _merit(before, names)
    changes = "; ".join(f"{_MEASURES[name]} went from {before[name]:.3f} to {after[name]:.3f}" for name in names)
    data = f"{sum(map(_true_nuclei, served.fields))} held-back nuclei of {counted(served.patients, 'slide')}"
    if not accepted:
        outcome = f"{Outcome.NO_BETTER}, so the model stays as it was"
    elif _gains_clearly(served, candidate, names):
        outcome = f"{Outcome.BETTER} on the corrected slides"
    else:
        outcome = f"No worse, but {Outcome.UNSURE.lower()} of a gain; correct regions of more slides"
    values = {f"{name}_{when}": at[name] for name in names for when, at in (("before", before), ("after", after))}
    return {"accepted": accepted, "verdict": f"{outcome}. On {data}, {changes}.", **values}


def _merit(measures: dict[str, float], names: Sequence[str]) -> float:
    return sum(_WEIGHTS[name] * min(measures[name], AJI_CEILING if name == "aji" else 1) for name in names)


def _gains_clearly(served: NucleiScores, candidate: NucleiScores, names: Sequence[str]) -> bool:
    """Whether some measure's gain is more than its spread over the slides would give by chance."""
    before, after = _by_slide(served), _by_slide(candidate)
    for name in names:
        pairs = [(old[name], new[name]) for old, new in zip(before, after, strict=True) if name in old and name in new]
        if pairs and Change(name, [old for old, _ in pairs], [new for _, new in pairs]).outcome == Outcome.BETTER:
            return True
    return False


def _by_slide(scores: NucleiScores) -> list[dict[str, float]]:
    fields = defaultdict(list)
    for field in scores.fields:
        fields[field.patient].append(field)
    return [_measures(own, scores.types) for own in fields.values()]


def _measures(fields: Sequence[FieldScore], types: Sequence[str]) -> dict[str, float]:
    """In AJI each region weighs by its nuclei, and one that has none counts too. A measure of nothing is left out."""
    confusion = pooled(field.confusion for field in fields)
    typed = {pair: count for pair, count in confusion.items() if pair[0] in types and pair[1]}
    measures = {
        "aji": np.average([field.outlines["aji"] for field in fields], weights=[_true_nuclei(f) + 1 for f in fields]),
        "detection": detection_scores(confusion)["detection_f1"],
        "types": sum(typed.get((name, name), 0) for name in types) / sum(typed.values()) if typed else np.nan,
    }
    return {name: float(value) for name, value in measures.items() if not np.isnan(value)}


def _true_nuclei(field: FieldScore) -> int:
    return sum(count for (true, _), count in field.confusion.items() if true is not None)
