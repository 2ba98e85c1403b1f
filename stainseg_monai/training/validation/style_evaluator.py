"""Score a pair of generators with neither labels nor aligned images."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator
from torch import nn

from stainseg_monai.training.data.domains import DensityPairing
from stainseg_monai.training.data.fingerprints import digest_of
from stainseg_monai.training.data.splits import MIN_UNITS
from stainseg_monai.training.trainer import Findings
from stainseg_monai.training.validation.restaining_checks import grey_correlation, rejection
from stainseg_monai.training.verdict import Change, Verdict, judge
from stainseg_monai.transforms.gradients import SobelChannels
from stainseg_monai.transforms.layout import to_channels, to_picture

_PIXELS, _BATCH_PIXELS, _SAMPLES, _DIRECTIONS, _GROUPS = 800_000, 70_000, 20_000, 32, 4
_MIN_CROPS, _MAX_CROPS = 16, 200
_FIRST_CROP = 2**40  # training never counts this far
_DOUBT = "Those images were also learnt from; give three or more patches of each centre, so that some can be held out."
_TOO_FEW = "So few patches cannot show that it holds elsewhere; give more tissue of each centre."


def style_distance(first: torch.Tensor, second: torch.Tensor, samples: int = _SAMPLES) -> float:
    """The sliced Wasserstein distance, in grey levels, between the colours and slopes of two equal batches."""
    random = torch.Generator().manual_seed(0)
    directions = nn.functional.normalize(torch.randn(_DIRECTIONS, 6, generator=random))
    chosen = torch.randperm(first[:, 0].numel(), generator=random)[:samples]
    pixels = (SobelChannels(2.0)(batch).transpose(0, 1).flatten(1)[:, chosen] for batch in (first, second))
    ours, theirs = (np.sort((directions @ sample).numpy()) for sample in pixels)
    return float(255 * np.abs(ours - theirs).mean())


class StyleEvaluator(Evaluator):
    """The best weights bring each centre's crops nearest to the other's, of those that keep their structure.

    Args:
        device: where the generators run.
        pairing: the two centres. Its held-out patches give the crops.
        generators: `to_target` and `to_source`.
    """

    def __init__(self, device: torch.device, pairing: DensityPairing, generators: Mapping[str, nn.Module]) -> None:
        super().__init__(device, range(1), decollate=False)
        self.pairing, self.generators = pairing, generators
        self.panels: dict[str, torch.Tensor] = {}
        self.findings: Findings = {}

    @property
    def rejection(self) -> str | None:
        return rejection(self.state.metrics)

    @property
    def digest(self) -> str:
        return digest_of([domain.digest for domain in self.pairing.domains.values()])

    def baseline(self) -> Findings:
        return self.findings  # a generator starts as the identity

    def judge(self, before: Findings, after: Findings) -> Verdict:
        changes = [
            Change(f"the distance in grey levels to the {side}'s look", before[side], after[side], 0.2, True)
            for side in ("target", "source")
        ]
        held_out = [domain.held_out for domain in self.pairing.domains.values()]
        if not all(held_out):
            return judge(changes, "no restaining", "crops of the training images", _DOUBT)
        source, target = held_out
        data = f"crops of the held-out patches, {source} of the source and {target} of the target"
        return judge(changes, "no restaining", data, _TOO_FEW if min(held_out) < MIN_UNITS else None)

    @cached_property
    def _crops(self) -> dict[str, torch.Tensor]:
        count = np.clip(_PIXELS // self.pairing.domains["source"].crop_size ** 2, _MIN_CROPS, _MAX_CROPS)
        numbers = range(_FIRST_CROP, _FIRST_CROP + count)
        return {
            side: torch.from_numpy(np.stack([to_channels(self.pairing.crop(side, number, True)) for number in numbers]))
            for side in self.pairing.domains
        }

    def _iteration(self, engine: Evaluator, _: Any) -> dict[str, float]:  # type: ignore[override]
        distances, structures, self.findings = {}, [], {}
        for before, after in (("source", "target"), ("target", "source")):
            crops, generator = self._crops[before], self.generators[f"to_{after}"]
            with self.mode(generator):
                batches = crops.split(max(1, _BATCH_PIXELS // crops[0, 0].numel()))
                restained = torch.cat([generator(batch.to(self.state.device)).cpu() for batch in batches]).clamp(0, 1)
            distances[f"distance_to_{after}"] = style_distance(restained, self._crops[after])
            groups = zip(restained.chunk(_GROUPS), self._crops[after].chunk(_GROUPS), strict=True)
            self.findings[after] = [style_distance(*group, _SAMPLES // _GROUPS) for group in groups]
            kept = [grey_correlation(to_picture(a), to_picture(b)) for a, b in zip(crops, restained, strict=True)]
            structures.append(float(np.mean([value for value in kept if value is not None] or 1.0)))
            self.panels[f"to_{after}"] = torch.cat([torch.cat(list(row[:6]), dim=2) for row in (crops, restained)], 1)
        self.state.metrics = {**distances, "structure": min(structures), "score": -sum(distances.values()) / 2}
        return self.state.metrics
