"""The training loop. On a GPU a whole step, crops and optimizer included, is replayed as one CUDA graph."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

logger = logging.getLogger(__name__)

Outputs = TypeVar("Outputs")
_WARM_UP, _REPORTS = 0.04, 4


def replayable(work: Callable[[], Outputs], device: torch.device) -> Callable[[], Outputs]:
    """`work` as a CUDA graph, whose outputs each call overwrites. It must not wait for the host."""
    if device.type != "cuda":
        return work
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # lets cuDNN choose its kernels and the optimizer make its state
            work()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = work()

    def replay() -> Outputs:
        graph.replay()
        return outputs

    return replay


def forward(network: nn.Module, image: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
    """Float32 maps, computed in bfloat16 on a GPU. A graph cannot hold autocast's cache."""
    with torch.autocast(image.device.type, torch.bfloat16, enabled=image.is_cuda, cache_enabled=False):
        return network(image.contiguous(memory_format=torch.channels_last), *more).float().contiguous()


def weighted_mean(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def fit(
    network: nn.Module, optimizer: torch.optim.Optimizer, losses: Callable[[], dict[str, torch.Tensor]], seconds: float
) -> int:
    """Train for `seconds`, with a rate that rises briefly and then falls linearly to zero. Returns the steps taken."""
    parameters = list(network.parameters())
    device = parameters[0].device
    peaks = [group["lr"] for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        group["lr"] = torch.zeros((), device=device)  # a graph reads a tensor anew at each replay

    def step() -> dict[str, torch.Tensor]:
        network.zero_grad()
        terms = losses()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(parameters, 2.0)
        optimizer.step()
        return {name: term.detach() for name, term in terms.items()}

    network.train()
    replay, burst = replayable(step, device), 8 if device.type == "cuda" else 1
    started, steps, reports = time.monotonic(), 0, 0
    while (done := (time.monotonic() - started) / seconds) < 1:
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"].fill_(peak * min(done / _WARM_UP + 0.01, (1 - done) / (1 - _WARM_UP)))
        for _ in range(burst):
            terms = replay()
        steps += burst
        values = {name: round(term.item(), 3) for name, term in terms.items()}  # waits, so the clock stays true
        if done * _REPORTS >= reports:
            reports += 1
            logger.info("step %d: %s", steps, values)
    network.eval()
    return steps
