"""Which rounds are served, and what their verdict says."""

from collections import Counter

import numpy as np
import pytest

from stainseg_monai.apps.label.gate import judge_round
from stainseg_monai.metrics.segmentation import SEGMENTATION_SCORES
from stainseg_monai.workflows.nuclei_scores import FieldScore, NucleiScores

TYPES = ("epithelial", "immune")


def scores(ajis, mistyped=0, missed=0):
    """A slide for each AJI, with 100 immune nuclei."""
    counts = {
        ("immune", "immune"): 100 - mistyped - missed,
        ("immune", "epithelial"): mistyped,
        ("immune", None): missed,
    }
    fields = [
        FieldScore(
            f"{n}",
            f"slide {n}",
            dict.fromkeys(SEGMENTATION_SCORES, aji),
            Counter(counts),
            True,
            *[np.zeros((0, 2))] * 3,
        )
        for n, aji in enumerate(ajis)
    ]
    return NucleiScores("model", fields, TYPES)


@pytest.mark.parametrize(
    ("served", "candidate", "accepted", "opening"),
    [
        (scores([0.6, 0.5, 0.7]), scores([0.65, 0.56, 0.75]), True, "Better"),
        (scores([0.6, 0.5, 0.7]), scores([0.7, 0.45, 0.7]), True, "No worse, but too little evidence"),
        (scores([0.6]), scores([0.7]), True, "No worse, but too little evidence"),
        (scores([0.6, 0.5]), scores([0.58, 0.5]), False, "No better"),
        (scores([0.6, 0.5]), scores([0.61, 0.51], mistyped=30), False, "No better"),
        # Only types were corrected, so the served model matches the outlines perfectly.
        (scores([0.99, 0.99], mistyped=40), scores([0.88, 0.9], mistyped=10), True, "Better"),
        (scores([0.99, 0.99]), scores([0.88, 0.9], missed=5), False, "No better"),
    ],
)
def test_a_round_is_served_if_its_gains_outweigh_its_losses(served, candidate, accepted, opening):
    outcome = judge_round(served, candidate)
    assert outcome["accepted"] is accepted
    assert outcome["verdict"].startswith(opening)


def test_the_verdict_gives_its_figures_and_its_data():
    assert judge_round(scores([0.6, 0.5], mistyped=20), scores([0.7, 0.6], mistyped=10))["verdict"].endswith(
        "On 200 held-back nuclei of 2 slides, AJI went from 0.550 to 0.650; detection F1 went from 1.000 to 1.000; "
        "the share of nuclei typed right went from 0.800 to 0.900."
    )
