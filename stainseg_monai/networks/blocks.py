"""Layers that the networks share. They use batch norm, which takes no statistic from a tile at inference."""

import torch
from torch import nn


def conv_norm(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


def conv_norm_relu(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return conv_norm(in_channels, out_channels, kernel, stride).append(nn.ReLU(inplace=True))


def conv_stack(channels: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(conv_norm_relu(channels, channels) for _ in range(count)))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_norm_relu(channels, channels), conv_norm(channels, channels))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(features + self.body(features))
