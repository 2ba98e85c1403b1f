"""What analysis needs to know about a model, read from its bundle's metadata."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stainseg_monai.core.geometry import CELL

TYPE_PREFIX = "type:"
_COLOURS = ("red", "green", "blue")
_RESNET50_REACH_PX = 196


@dataclass(frozen=True)
class ModelSpec:
    """A model's facts. Lengths are in the network's pixels.

    Args:
        mpp: the µm per pixel at which the network works.
        channels: the names of its output channels, in order.
        stride_px: its input's height and width must be multiples of this.
        halo_px: how far beyond a block of `stride_px` output pixels the input can influence them.
        window_px: the side of its attention windows, or 0 if it has none.
        averaged_window_px: a generator runs on overlapping windows of this side, if it is not 0.
        thresholds: the arguments of the instance `Decoder`.
        standardization: describes the colour mapping that the network expects on its input, if any.
    """

    mpp: float
    channels: tuple[str, ...]
    stride_px: int
    halo_px: int
    window_px: int = 0
    averaged_window_px: int = 0
    thresholds: Mapping[str, Any] = field(default_factory=dict)
    standardization: Any = None

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any], architecture: Mapping[str, Any]) -> "ModelSpec":
        """Read `metadata.json`'s contents. Format 1 states no stride or halo, which follow from `architecture`."""
        stated = metadata["stainseg"]
        geometry = stated if "halo_px" in stated else network_geometry(architecture)
        channels = metadata["network_data_format"]["outputs"]["pred"]["channel_def"]
        return cls(
            mpp=stated["mpp"],
            channels=tuple(channels[number] for number in sorted(channels, key=int)),
            stride_px=geometry["stride_px"],
            halo_px=geometry["halo_px"],
            window_px=stated.get("window_px", 0),
            averaged_window_px=stated.get("averaged_window_px", 0),
            thresholds=stated.get("thresholds", {}),
            standardization=stated.get("standardization"),
        )

    @property
    def finds_nuclei(self) -> bool:
        return "nucleus" in self.channels

    @property
    def restains(self) -> bool:
        return set(_COLOURS) <= set(self.channels)

    @property
    def types(self) -> tuple[str, ...]:
        """The names of the types of nuclei that it tells apart; empty for a model without types."""
        return tuple(self.channels[channel].removeprefix(TYPE_PREFIX) for channel in self.type_channels)

    @property
    def type_channels(self) -> list[int]:
        return type_channels(self.channels)

    @property
    def colour_channels(self) -> list[int]:
        return colour_channels(self.channels)

    @property
    def block_px(self) -> int:
        """Tiles that start on multiples of this meet the network's strides and windows as the whole image does."""
        return math.lcm(CELL, self.stride_px, self.window_px or 1)


def type_channels(channel_names: tuple[str, ...] | list[str]) -> list[int]:
    """The positions of the types' logits among a network's output channels."""
    return [channel for channel, name in enumerate(channel_names) if name.startswith(TYPE_PREFIX)]


def colour_channels(channel_names: tuple[str, ...] | list[str]) -> list[int]:
    """The positions of red, green and blue among the output channels of a network that restains."""
    return [channel_names.index(colour) for colour in _COLOURS]


def network_geometry(architecture: Mapping[str, Any]) -> dict[str, int]:
    """The `stride_px` and `halo_px` of one of our networks, from the `architecture` in its config.

    A 3×3 convolution on features that lie `spacing` pixels apart sees `spacing` pixels further. Level 1 has a spacing
    of 2, and each further level doubles it.
    """
    levels = len(architecture["widths"]) if "widths" in architecture else 3
    spacings = [2**level for level in range(1, levels + 1)]
    if architecture["name"] == "ResidualUNet":
        descent, convs_per_ascent = (1 + 2 * architecture.get("blocks", 1)) * sum(spacings), 2
    elif architecture.get("resnet50"):
        descent, convs_per_ascent = _RESNET50_REACH_PX, architecture.get("convs", 1)
    else:
        # Each level below the first has a strided convolution, and then one more residual block than the level above.
        descent = 4 + sum(spacing // 2 + 2 * blocks * spacing for blocks, spacing in enumerate(spacings[1:], start=1))
        convs_per_ascent = architecture.get("convs", 1)
    return {"stride_px": spacings[-1], "halo_px": descent + convs_per_ascent * sum(spacings[:-1]) + 2}
