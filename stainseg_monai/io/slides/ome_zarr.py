"""OME-Zarr folders, in Zarr format 2 or 3, through the `zarr` extra."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.levels import TiledLevel
from stainseg_monai.io.slides.metadata import Description, microns_per, ome_descriptions, scaled_size
from stainseg_monai.io.slides.pixels import Channel, check_depth, rgb_channels
from stainseg_monai.io.slides.slide import check_untiled_size, damaged
from stainseg_monai.io.slides.stacks import Stack, is_reduction, plane_indices

_MIN_TILE = 256  # each request has a fixed cost, so small chunks are read several at a time


def zarr_stacks(path: Path) -> list[Stack]:
    """The folder's image, or the images of a collection such as bioformats2raw writes. Label masks are passed over."""
    root = zarr.open_group(zarr.storage.LocalStore(path, read_only=True), mode="r")
    stacks = [_stack(str(path), group, _converter_description(path / group.path)) for group in _images(root)]
    if not stacks:
        raise StainsegError(f"{path}: a Zarr folder without an OME-Zarr image; give one with `multiscales` metadata")
    return stacks


def _attributes(group: zarr.Group) -> Any:
    return group.attrs.get("ome", group.attrs)  # version 0.5 nests them


def _images(group: zarr.Group) -> Iterator[zarr.Group]:
    if "multiscales" in _attributes(group):
        yield group
        return
    for name, child in sorted(group.groups(), key=lambda member: (len(member[0]), member[0])):
        if name != "labels":
            yield from _images(child)


def _converter_description(folder: Path) -> Description:
    """bioformats2raw numbers its images, and keeps their names in OME-XML beside them."""
    xml = folder.resolve().parent / "OME" / "METADATA.ome.xml"
    if folder.name.isdecimal() and xml.is_file():
        return ome_descriptions(xml.read_bytes())[int(folder.name)]
    return Description(folder.name.partition(".")[0], None, [])


def _stack(name: str, group: zarr.Group, fallback: Description) -> Stack:
    attributes = _attributes(group)
    image = attributes["multiscales"][0]
    arrays: list[Any] = [group[dataset["path"]] for dataset in image["datasets"]]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")]
    letters = "".join("C" if axis.get("type") == "channel" else axis["name"][0].upper() for axis in axes)
    channels = [
        Channel(channel.get("label") or "", tuple(bytes.fromhex(channel.get("color", "").lstrip("#"))[:3]))
        for channel in attributes.get("omero", {}).get("channels", [])
    ]
    base, leading = arrays[0], [index for index, letter in enumerate(letters) if letter not in "YX"]
    shape = [base.shape[index] for index in leading]
    levels = [base] + [
        array
        for array in arrays[1:]
        if is_reduction(_bounds(array, letters), _bounds(base, letters)) and [array.shape[i] for i in leading] == shape
    ]
    open_level = partial(_Level, name, levels, letters, channels or fallback.channels)
    fields = [
        [partial(open_level, np.unravel_index(planes[0], shape or [1])) for planes in field]
        for field in plane_indices("".join(letters[index] for index in leading), shape)
    ]
    return Stack(
        (image.get("name") or "").strip("/") or fallback.title,
        [_bounds(array, letters) for array in levels],
        _pixel_size(image, axes, letters) or fallback.pixel_size,
        fields,
        measures_depth=base.dtype.itemsize == 2,
    )


def _bounds(array: zarr.Array, letters: str) -> Box:
    return Box(0, 0, array.shape[letters.index("X")], array.shape[letters.index("Y")])


def _pixel_size(image: dict, axes: list[dict], letters: str) -> PixelSize | None:
    steps = [step for holder in (image["datasets"][0], image) for step in holder.get("coordinateTransformations") or []]
    if not (scales := [step["scale"] for step in steps if "scale" in step]):
        return None
    scale, x, y = np.prod(scales, axis=0).tolist(), letters.index("X"), letters.index("Y")
    return scaled_size(scale[x], scale[y], microns_per(axes[x].get("unit")), microns_per(axes[y].get("unit")))


class _Level(TiledLevel):
    """`place` is the plane's index along each axis but Y and X."""

    def __init__(
        self, name: str, arrays: list[zarr.Array], letters: str, channels: list[Channel], place: tuple, level: int
    ) -> None:
        self._name, self._array, self._letters = name, arrays[level], letters
        count = self._array.shape[letters.index("C")] if "C" in letters else 1
        self._order = rgb_channels(name, count, channels)
        check_depth(name, self._array.dtype)
        self._place = dict(zip((letter for letter in letters if letter not in "YX"), map(int, place), strict=True))
        width, height = (self._array.chunks[letters.index(axis)] for axis in "XY")
        check_untiled_size(name, width, height)
        tile = (width * -(-_MIN_TILE // width), height * -(-_MIN_TILE // height))
        super().__init__(_bounds(self._array, letters), tile)

    def _samples(self, column: int, row: int) -> np.ndarray | None:
        width, height = self.tile_size
        selection = self._place | {
            "X": slice(column * width, (column + 1) * width),
            "Y": slice(row * height, (row + 1) * height),
            "C": slice(None),
        }
        try:
            samples = np.asarray(self._array[tuple(selection[letter] for letter in self._letters)])
        except Exception as error:  # each codec has an error of its own
            raise damaged(self._name, f"the chunk in row {row}, column {column}: {error}") from error
        kept = [letter for letter in self._letters if letter in "YXC"]
        # A chunk that was never written reads as zeros.
        return samples.transpose([kept.index(axis) for axis in "YXC"])[..., self._order] if samples.any() else None
