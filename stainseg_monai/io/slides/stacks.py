"""An image with focal planes and pyramid levels, as TIFF, OME-Zarr and CZI all store it, and its `Slide`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.levels import TiledLevel, sharpest
from stainseg_monai.io.slides.orientation import Orientation
from stainseg_monai.io.slides.slide import Slide

Plane = Callable[[int], TiledLevel]  # opens a level of one focal plane, by the level's index


@dataclass
class Stack:
    """One of a file's images, as its header describes it. Sizes and boxes are in the stored frame.

    Attributes:
        title: The name that the file gives it. It may identify a patient, so it goes into no output.
        levels: The bounds of each pyramid level, finest first.
        fields: For each time point or page, its focal planes.
        measures_depth: Whether the samples have 16 bits, of which the camera may have used fewer.
        header: The format library's own record of the image.
    """

    title: str
    levels: list[Box]
    pixel_size: PixelSize | None
    fields: Sequence[Sequence[Plane]]
    measures_depth: bool = False
    is_tiled: bool = True
    icc_profile: bytes | None = None
    orientation: Orientation = field(default_factory=Orientation)
    scanned: Box | None = None
    facts: dict[str, int | float | str] = field(default_factory=dict)
    header: Any = None

    def opened(self, planes: Sequence[Plane]) -> list[TiledLevel]:
        """The finest level of each plane, all read at the same bit depth."""
        levels = [plane(0) for plane in planes]
        if self.measures_depth:
            unused = levels[len(levels) // 2].measure_unused_bits()
            for level in levels:
                level.unused_bits = unused
        return levels


def plane_indices(axes: str, shape: Sequence[int]) -> np.ndarray:
    """The flat index of each 2D plane, arranged as fields × focal planes × channels.

    `axes` names the dimensions in front of Y and X. All but Z and C count as fields.
    """
    order = sorted(range(len(axes)), key=lambda index: "ZC".find(axes[index]))
    sizes = dict(zip(axes, shape, strict=True))
    indices = np.arange(np.prod(shape, dtype=int)).reshape(shape).transpose(order)
    return indices.reshape(-1, sizes.get("Z", 1), sizes.get("C", 1))


def is_reduction(level: Box, base: Box) -> bool:
    """Whether a level is smaller than the base and has its proportions, so that it can show the same area."""
    scale = max(level.shape) / max(base.shape)
    return scale < 1 and np.allclose(level.shape, np.multiply(base.shape, scale), rtol=0.02, atol=2)


def focus_facts(chosen: int, count: int) -> dict[str, int]:
    return {"focal_plane": chosen + 1, "focal_planes": count} if count > 1 else {}


class StackSlide(Slide):
    """The sharpest focal plane of a stack with one field. `close` releases the file."""

    def __init__(self, name: str, stack: Stack, close: Callable[[], object]) -> None:
        (planes,) = stack.fields
        finest = stack.opened(planes)
        chosen = sharpest(finest)
        self._plane, self._base, self._close = planes[chosen], finest[chosen], close
        self._level = cache(self._open_level)
        self._levels = [Box(0, 0, *stack.orientation.swapped(*level[2:])) for level in stack.levels]
        size = stack.pixel_size and PixelSize(*stack.orientation.swapped(*stack.pixel_size))
        super().__init__(name, self._levels[0].width, self._levels[0].height, size, stack.icc_profile)
        self.orientation = stack.orientation
        self.tile_size = stack.orientation.swapped(*self._base.tile_size) if stack.is_tiled else None
        self.facts = {**stack.facts, **focus_facts(chosen, len(planes))}
        if stack.scanned:
            self.scanned = self.orientation.upright_box(stack.scanned, self.bounds)

    def close(self) -> None:
        self._base.release()
        self._level.cache_clear()
        self._close()

    def _read(self, box: Box) -> np.ndarray:
        return self._read_level(0, box)

    def _reduced_levels(self) -> list[Box]:
        return self._levels[1:]

    def _read_level(self, level: int, box: Box) -> np.ndarray:
        stored = self._level(level) if level else self._base
        return self.orientation.turn(stored.read(self.orientation.stored_box(box, self._levels[level])))

    def _open_level(self, index: int) -> TiledLevel:
        level = self._plane(index)
        level.unused_bits = self._base.unused_bits
        return level
