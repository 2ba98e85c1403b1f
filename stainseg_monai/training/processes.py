"""Several processes, as torchrun starts them."""

import os

import torch
import torch.distributed as dist

from stainseg_monai.networks.precision import pick_device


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
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
