"""Filters over the last two axes of a batch. On a CPU these are several times faster than PyTorch's pooling."""

import torch
from torch.nn import functional


def halved(planes: torch.Tensor) -> torch.Tensor:
    """The mean of each block of 2×2."""
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def highest_nearby(planes: torch.Tensor) -> torch.Tensor:
    """The highest value in each 3×3 neighbourhood."""
    padded = functional.pad(planes, [1] * 4, value=-torch.inf)
    rows = padded[..., :-2, :].maximum(padded[..., 1:-1, :]).maximum(padded[..., 2:, :])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])
