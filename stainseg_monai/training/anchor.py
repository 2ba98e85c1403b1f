"""The guard against forgetting, for a run that starts from trained weights."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch

from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.training.starting import StartingModel, shared_weights, types_of


class Anchor:
    """Holds a network near its starting weights, and teaches it its own starting types where the labels give none.

    Args:
        network: the network in training, which has just been given its starting weights.
        start: where those came from.
        retention: after each step, the inherited weights move this many learning rates of the way back to where they
            began. It is weight decay towards the start; 0 turns it off, and infinity freezes those weights.
    """

    def __init__(self, network: EncoderDecoders, start: StartingModel, retention: float) -> None:
        self._network, self.retention = network, retention
        self._inherited: list[str] = []
        self._keeps_types = False
        self._start: EncoderDecoders | None = None
        if start.init and not start.is_resumed:
            # The stain decoder has a new reference to learn, so nothing holds it back.
            self._inherited = [name for name in shared_weights(network, start.init) if ".stain." not in name]
            self._keeps_types = bool(start.types) and start.types == tuple(types_of(network))
            self._start = self._frozen_copy()

    def freeze(self) -> None:
        """With infinite retention, stop the inherited layers' gradients and statistics. Call it after `train()`."""
        if self.retention == math.inf:
            for path in {name.rpartition(".")[0] for name in self._inherited}:
                layer = self._network.get_submodule(path)
                layer.training = False
                for parameter in layer.parameters(recurse=False):
                    parameter.requires_grad_(False)

    @torch.no_grad()
    def pull(self, learning_rate: float) -> None:
        if self._start is not None and 0 < self.retention < math.inf:
            inherited = set(self._inherited)
            for (name, now), then in zip(self._network.named_parameters(), self._start.parameters(), strict=True):
                if name in inherited:
                    now.lerp_(then, min(1.0, self.retention * learning_rate))

    @torch.no_grad()
    def starting_maps(self, images: torch.Tensor) -> torch.Tensor | None:
        """The starting model's nuclei and type channels for B×3×H×W `images`, or None if its types are not kept."""
        if self._start is None or not self._keeps_types:
            return None
        return self._start.decoders["nuclei"](images, self._start.encode(images)).float()

    def state_dict(self) -> dict[str, Any]:
        if self._start is None:
            return {}
        return {"weights": self._start.state_dict(), "inherited": self._inherited, "keeps_types": self._keeps_types}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start = self._frozen_copy() if state else None
        if self._start is not None:
            self._start.load_state_dict(state["weights"])
            self._inherited, self._keeps_types = state["inherited"], state["keeps_types"]

    def _frozen_copy(self) -> EncoderDecoders:
        return copy.deepcopy(self._network).to(memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]
