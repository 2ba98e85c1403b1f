"""The time that a bundle's steps add to an analysis: `python -m benchmarks.bundle_overhead SLIDE [OUTPUTS]`.

Both ways run in turn in one process, after a run each to warm up, so start-up is left out.
"""

import statistics
import sys
import tempfile
import time

from monai.bundle import create_workflow

from stainseg_monai import Analyzer
from stainseg_monai.bundle import Bundle
from stainseg_monai.cohort.batch import Batch
from stainseg_monai.core.process import tune_process

REPEATS = 11


def seconds(analyzer: Analyzer, slide: str) -> tuple[float, float]:
    """CPU time and wall-clock time."""
    with tempfile.TemporaryDirectory() as output:
        cpu, wall = time.process_time(), time.perf_counter()
        Batch(analyzer, [slide], output).run()
        return time.process_time() - cpu, time.perf_counter() - wall


def main(slide: str, outputs: str | None = None) -> None:
    tune_process()
    root = Bundle.shipped("fast").root
    workflow = create_workflow(
        config_file=root / "configs/inference.yaml", bundle_root=str(root), workflow_type="infer", outputs=outputs
    )
    analyzers = Analyzer(outputs=outputs), workflow.evaluator.analyzer
    pairs = [[seconds(analyzer, slide) for analyzer in analyzers] for _ in range(REPEATS + 1)][1:]
    for index, clock in enumerate(("CPU time", "wall-clock time")):
        ratios = sorted(bundle[index] / command[index] for command, bundle in pairs)
        print(f"{clock}, bundle over command: {statistics.median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
