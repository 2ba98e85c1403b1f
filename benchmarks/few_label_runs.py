"""Run training commands on a budget of CPU time, which other work on the machine cannot eat into."""

import time
from collections.abc import Mapping
from pathlib import Path

import cv2
import torch
import yaml

import stainseg_monai.workflows.three_sgan.stages  # noqa: F401  (so that no run pays for the imports)
from stainseg_monai.cli import main
from stainseg_monai.training import Budget


def on_cpu_time(*words: object, output: Path, settings: Mapping[str, object] | None = None, **options: object) -> None:
    """Run `stainseg WORDS` here on one thread, with `minutes` counted in CPU time. A finished run is passed over."""
    finished = output.with_name(f"{output.name}.seconds")
    if finished.exists():
        return
    Budget.clock = time.process_time
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    output.parent.mkdir(parents=True, exist_ok=True)
    if settings:
        options["config"] = overlay = output.with_name(f"{output.name}.yaml")
        overlay.write_text(yaml.safe_dump(dict(settings), sort_keys=False))
    started = time.process_time()
    flags = [f"--{name}={value}" for name, value in {**options, "output": output, "device": "cpu"}.items()]
    if status := main([*map(str, words), *flags]):
        raise SystemExit(status)
    finished.write_text(f"{time.process_time() - started:.0f}")
    print(f"{output.name} took {finished.read_text()} CPU-seconds.", flush=True)
