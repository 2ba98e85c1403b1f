"""StarDist and the fast network, each trained from random weights on MoNuSeg's training split for the same time."""

import json
import os
import subprocess
import sys

from common import DATA, WORK
from peers import on_one_thread, stardist_python

from stainseg_monai import Analyzer
from stainseg_monai.workflows.evaluation import score_masks, score_model

MINUTES = 8
MONUSEG, FOLDER = DATA / "nuclei" / "monuseg", WORK / "equal_time"


def stardist_scores() -> dict[str, float]:
    from stainseg_monai.training.data.splits import LabelledFields

    output = FOLDER / "stardist"
    if not (FOLDER / "stardist.json").exists():
        output.mkdir(parents=True, exist_ok=True)
        fields = LabelledFields(MONUSEG)
        data = {
            s: [(str(f["source"].image), str(f["source"].label)) for f in getattr(fields, s)]
            for s in ("train", "validation", "test")
        }
        (FOLDER / "plan.json").write_text(json.dumps({"data": data, "minutes": MINUTES, "output": str(output)}))
        outcome = on_one_thread(stardist_python(), "stardist_training.py", FOLDER / "plan.json")
        (FOLDER / "stardist.json").write_text(json.dumps(outcome))
    return score_masks(output, MONUSEG / "test" / "labels").overall


def our_scores() -> dict[str, float]:
    """On one thread, so that its minutes of wall-clock time hold no more CPU time than StarDist's."""
    if not (FOLDER / "finished").exists():
        options = [f"--labelled={MONUSEG}", f"--minutes={MINUTES}", f"--output={FOLDER / 'fast'}", "--device=cpu"]
        one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
        subprocess.run([sys.executable, "-m", "stainseg_monai", "train", "fast", *options], env=one_thread, check=True)
        (FOLDER / "finished").touch()
    return score_model(Analyzer(FOLDER / "fast", "none"), MONUSEG, "test").overall
