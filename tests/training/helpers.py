"""Small runs, and ways to disturb one from inside."""

import csv
from pathlib import Path

import torch
from ignite.engine import Events

from stainseg_monai.training.launch import train_bundle

CONFIGS = Path(__file__).parents[2] / "configs"
ONE_STEP = {"epochs": 1, "steps_per_epoch": 1}


def train_fast(labelled, output, **settings):
    small = {"mpp": 0.5, "crop_size": 32, "batch_size": 2, "architecture": {"name": "FastNet", "widths": [8, 8, 8]}}
    if settings.get("init"):
        del small["architecture"]
    return train_bundle("stainseg_fast", **{"dataset_dir": labelled, "output_dir": output, **small, **settings})


def at_step(step, action):
    """The settings that make `action` happen just before that step."""

    class Handler:
        def attach(self, trainer):
            trainer.add_event_handler(Events.ITERATION_STARTED(once=step), action)

    return {"train::trainer::train_handlers": "$@train::handlers + [@extra]", "extra": Handler()}


def power_cut():
    raise KeyboardInterrupt


def checkpoint(output):
    return torch.load(output / "training/checkpoint.pt", weights_only=True)


def assert_same_networks(*outputs):
    torch.testing.assert_close(*(checkpoint(output)["networks"] for output in outputs), rtol=0, atol=0)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_stores_none_of(folder, *names):
    for file, content in contents(folder).items():
        assert not [name for name in names if str(name).encode() in content], file


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))
