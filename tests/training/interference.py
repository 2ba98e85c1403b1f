"""Ways to disturb a training run from inside."""

import torch
from ignite.engine import Events


class AtStep:
    def __init__(self, step, action):
        self.step, self.action = step, action
        self.settings = {"train::trainer::train_handlers": "$@train::handlers + [@extra]", "extra": self}

    def attach(self, trainer):
        trainer.add_event_handler(Events.ITERATION_STARTED(once=self.step), self.action)


def power_cut():
    raise KeyboardInterrupt


def checkpoint(output):
    return torch.load(output / "training/checkpoint.pt", weights_only=True)
