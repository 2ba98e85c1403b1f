"""Muon for convolutional networks. PyTorch's own takes matrices only."""

from collections.abc import Iterable
from typing import Any

import torch

from stainseg_monai.networks.precision import mixed_precision

# An odd polynomial that pushes singular values towards 1 (Jordan et al., 2024).
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def _orthogonalize(update: torch.Tensor) -> torch.Tensor:
    matrix = update.flatten(1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    matrix = matrix.T if is_tall else matrix
    matrix = matrix / (matrix.norm() + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    with mixed_precision(update.device):
        for _ in range(5):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    # Scaled to the size of an Adam step, so that one learning rate serves both.
    return (matrix.T if is_tall else matrix).reshape(update.shape) * (0.2 * max(matrix.shape) ** 0.5)


class Muon(torch.optim.AdamW):
    """Orthogonalized momentum for the inner kernels; AdamW for the narrow first and last layers, norms and biases.

    Args:
        params: the parameters to train.
        lr: the learning rate; a tensor lets a captured CUDA graph follow a schedule.
        weight_decay: applies to the inner kernels only.
        narrowest: a kernel is inner if it has at least this many channels on both sides.
        adamw: further arguments of `torch.optim.AdamW`, such as `capturable`.
    """

    def __init__(
        self,
        params: Iterable[torch.Tensor],
        lr: float | torch.Tensor,
        weight_decay: float = 0.05,
        narrowest: int = 17,
        **adamw: Any,
    ) -> None:
        params = list(params)
        inner = {id(param) for param in params if param.ndim in (2, 4) and min(param.shape[:2]) >= narrowest}
        groups = [
            {"params": [param for param in params if id(param) in inner], "weight_decay": weight_decay},
            {"params": [param for param in params if id(param) not in inner], "weight_decay": 0.0},
        ]
        super().__init__(groups, lr=lr, betas=(0.9, 0.99), **adamw)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            if kernel.grad is not None:
                state = self.state[kernel]
                if not state:
                    state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
                ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 0.1), 0.9)
                kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(_orthogonalize(ahead) * group["lr"])
                kernel.grad = None  # so that AdamW passes over it
        super().step()
