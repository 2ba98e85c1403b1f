"""Self-attention over fixed windows of a feature map."""

import torch
from torch import nn
from torch.nn import functional


class TransformerLayer(nn.Module):
    """A pre-norm layer, laid out as in ViT."""

    def __init__(self, width: int, heads: int, expansion: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.attention = nn.Softmax(dim=-1)
        self.expand, self.contract = nn.Linear(width, expansion * width), nn.Linear(expansion * width, width)

    def _by_head(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens.reshape(tokens.shape[0], tokens.shape[1], self.heads, -1).transpose(1, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(tokens)
        query = self._by_head(self.query(normed)) * (self.query.out_features / self.heads) ** -0.5
        weights = self.attention(query @ self._by_head(self.key(normed)).transpose(2, 3))
        tokens = tokens + self.mix((weights @ self._by_head(self.value(normed))).transpose(1, 2).flatten(2))
        return tokens + self.contract(functional.gelu(self.expand(self.mlp_norm(tokens))))


class WindowTransformer(nn.Module):
    """Embeds each place by a 1×1 convolution, and attends within `side`×`side` windows counted from the corner.

    Positions are stored on a `grid`×`grid` lattice and interpolated to the window. Where the channels allow it, the
    result is added to the input and starts at zero, so that weights trained without a transformer carry over.
    """

    def __init__(
        self, channels: tuple[int, int], side: int, width: int, layers: int, heads: int, expansion: int, grid: int
    ) -> None:
        super().__init__()
        self.side, self.is_residual = side, channels[0] == channels[1]
        self.embed = nn.Conv2d(channels[0], width, 1)
        self.positions = nn.Parameter(0.02 * torch.randn(1, width, grid, grid))
        self.layers = nn.Sequential(*(TransformerLayer(width, heads, expansion) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.project = nn.Conv2d(width, channels[1], 1 if self.is_residual else 3, padding="same", bias=False)
        if self.is_residual:
            nn.init.zeros_(self.project.weight)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        side, channels = self.side, self.embed.out_channels
        height, width = features.shape[2], features.shape[3]
        rows, columns = (height + side - 1) // side, (width + side - 1) // side
        padded = functional.pad(self.embed(features), [0, columns * side - width, 0, rows * side - height], "replicate")
        tokens = padded.reshape(-1, channels, rows, side, columns, side).permute(0, 2, 4, 3, 5, 1)
        positions = functional.interpolate(self.positions, [side, side], mode="bilinear").flatten(2).transpose(1, 2)
        tokens = self.norm(self.layers(tokens.reshape(-1, side * side, channels) + positions))
        joined = tokens.reshape(-1, rows, columns, side, side, channels).permute(0, 5, 1, 3, 2, 4)
        result = self.project(joined.reshape(-1, channels, rows * side, columns * side)[:, :, :height, :width])
        return features + result.to(features.dtype) if self.is_residual else result
