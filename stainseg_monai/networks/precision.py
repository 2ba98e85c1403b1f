"""Choose the device, and the number format that is fast on it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from stainseg_monai.core.errors import StainsegError

logger = logging.getLogger(__name__)

_CHANGING_PRECISION = threading.Lock()


@cache
def _cuda_fault(index: int) -> str | None:
    """Why PyTorch cannot compute on a card that it sees, such as one too old or too new for its build; or None."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=f"cuda:{index}")
        torch.nn.functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The device of that name. `auto` is the first CUDA card if PyTorch can compute on it, and otherwise the CPU."""
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if fault := _cuda_fault(0):
            logger.warning("Using the CPU, as this PyTorch cannot compute on the graphics card (%s)", fault)
        return torch.device("cpu" if fault else "cuda")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise StainsegError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise StainsegError(f"device {name} is not available to PyTorch here; use --device cpu")
    if device.type == "cuda" and (fault := _cuda_fault(device.index or 0)):
        raise StainsegError(
            f"this PyTorch cannot compute on {name} ({fault}); install one that can, or use --device cpu"
        )
    return device


@contextmanager
def full_float32() -> Iterator[None]:
    """Forbid TF32, which CUDA convolutions use in place of float32 by default. The settings are put back afterwards."""
    operations = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    with _CHANGING_PRECISION:
        before = [operation.fp32_precision for operation in operations]
        try:
            for operation in operations:
                operation.fp32_precision = "ieee"
            yield
        finally:
            for operation, precision in zip(operations, before, strict=True):
                operation.fp32_precision = precision


def mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and native)
