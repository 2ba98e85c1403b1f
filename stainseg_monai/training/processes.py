"""Several processes, as torchrun starts them."""

import os
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from stainseg_monai.networks.precision import pick_device

Losses = dict[str, torch.Tensor]


def join_processes(device_name: str = "auto") -> torch.device:
    """This process's device. Under torchrun, it also joins the others: by NCCL on GPUs, by gloo on CPUs."""
    device = pick_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if device.type == "cuda":
            device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def leave_processes() -> None:
    """Wait for the other processes, if there are any, and part from them."""
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


class Objective:
    """Computes an optimizer's losses so that, with several processes, their gradients are averaged by DDP.

    DDP works through a module's `forward`, while the adversarial step calls encoders and decoders apart. So DDP wraps
    the whole computation of the losses, and not each network.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._module: nn.Module = _Computation(self.parameters)
        if dist.is_initialized():
            self._module = DistributedDataParallel(self._module, find_unused_parameters=True)

    def __call__(self, compute_losses: Callable[[], Losses]) -> Losses:
        return self._module(compute_losses)


class _Computation(nn.Module):
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(parameters)

    def forward(self, compute_losses: Callable[[], Losses]) -> Losses:
        return compute_losses()
