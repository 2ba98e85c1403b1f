"""Zeiss CZI files, through pylibCZIrw from the `czi` extra. Label and macro photos are attachments, never read."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.levels import TiledLevel
from stainseg_monai.io.slides.metadata import scaled_size
from stainseg_monai.io.slides.pixels import Channel, check_depth, rgb_channels
from stainseg_monai.io.slides.slide import damaged
from stainseg_monai.io.slides.stacks import Stack

_TILE = 1024
_CACHE = czi.CacheOptions(czi.CacheType.Standard, max_memory_usage=2**27)
_WHITE = (1.0, 1.0, 1.0)
_MICRONS_PER_METRE = 1e6


def czi_stacks(path: Path, cleanup: ExitStack) -> list[Stack]:
    """One for each scene, with coordinates from that scene's own corner, as Bio-Formats shows it."""
    reader = cleanup.enter_context(czi.open_czi(str(path), cache_options=_CACHE))
    metadata = ElementTree.fromstring(reader.raw_metadata or "<none/>")
    x, y = (float(metadata.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value") or 0) for axis in "XY")
    channels = _channels(str(path), reader, metadata)
    whole, sizes = reader.total_bounding_rectangle_no_pyramid, reader.total_bounding_box
    areas, has_pyramid = reader.scenes_bounding_rectangle_no_pyramid or {None: whole}, _has_pyramid(reader)
    stacks = []
    for number, area in areas.items():
        levels = [Box(0, 0, area.w, area.h)]
        while has_pyramid and max(levels[-1].shape) > _TILE:
            levels.append(Box(0, 0, -(-levels[-1].width // 2), -(-levels[-1].height // 2)))
        scene = _Scene(str(path), reader, number, (area.x, area.y), levels, channels)
        stacks.append(
            Stack(
                "scene",
                levels,
                scaled_size(x, y, _MICRONS_PER_METRE, _MICRONS_PER_METRE),
                [[partial(_Level, scene, {"T": t, "Z": z}) for z in range(*sizes["Z"])] for t in range(*sizes["T"])],
                measures_depth=reader.pixel_types[channels[0]] in ("Bgr48", "Gray16"),
                facts={"scene_x": area.x - whole.x, "scene_y": area.y - whole.y} if len(areas) > 1 else {},
            )
        )
    return stacks


def _channels(name: str, reader: czi.CziReader, metadata: ElementTree.Element) -> list[int]:
    """The one channel in colour, or the three grey ones for red, green and blue."""
    types = reader.pixel_types
    if any("Float" in kind for kind in types.values()):
        check_depth(name, np.dtype(np.float32))
    if in_colour := [channel for channel, kind in types.items() if kind.startswith("Bgr")]:
        return in_colour[:1]
    described = [
        Channel(channel.get("Name", ""), is_fluorescent=channel.findtext("ContrastMethod") == "Fluorescence")
        for channel in metadata.iterfind(".//Image/Dimensions/Channels/Channel")
    ]
    return rgb_channels(name, len(types), described)


def _has_pyramid(reader: czi.CziReader) -> bool:
    reduced = []

    def look(_index: int, block: Any) -> bool:
        if block.physicalSize.w < block.logicalRect.w:
            reduced.append(block)
        return not reduced

    reader.enumerate_subblocks(look)
    return bool(reduced)


@dataclass
class _Scene:
    name: str
    reader: czi.CziReader
    number: int | None
    corner: tuple[int, int]
    levels: list[Box]
    channels: list[int]


class _Level(TiledLevel):
    """The library stitches the camera's overlapping fields into whatever box is asked for."""

    def __init__(self, scene: _Scene, plane: dict[str, int], level: int) -> None:
        self._scene, self._plane, self._factor = scene, plane, 2**level
        super().__init__(scene.levels[level], (_TILE, _TILE))

    def _samples(self, column: int, row: int) -> np.ndarray:
        scene, side = self._scene, _TILE * self._factor
        box = (scene.corner[0] + column * side, scene.corner[1] + row * side, side, side)
        read = partial(scene.reader.read, box, scene=scene.number, zoom=1 / self._factor, background_pixel=_WHITE)
        try:
            parts = [read(plane=self._plane | {"C": channel}) for channel in scene.channels]
        except RuntimeError as error:
            raise damaged(scene.name, error) from error
        return np.concatenate(parts, axis=2) if parts[1:] else np.ascontiguousarray(parts[0][..., ::-1])
