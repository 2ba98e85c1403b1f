"""Turn stored samples of any depth, channel order and transparency into 8-bit RGB."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError

_WHITE_PADDING = 0xFF00
_OPAQUE = 0xFF000000  # the least that an opaque RGBA pixel is, read as one little-endian number
_PRIMARIES = ("red", "green", "blue")
_FLUOROPHORE = re.compile(
    r"(?<![a-z])(dapi|hoechst|fitc|tritc|e?[gry]fp|cy ?\d|alexa|af ?\d{3}|opal|atto|texas ?red|rhodamin|mcherry|draq)",
    re.IGNORECASE,
)


class Channel(NamedTuple):
    """What a file says of one channel. `colour` is the RGB colour in which it is to be shown."""

    name: str = ""
    colour: tuple[int, ...] = ()
    is_fluorescent: bool = False


def not_colour(name: str) -> StainsegError:
    return StainsegError(f"{name}: greyscale or fluorescence, not RGB; give a brightfield colour image of H&E")


def rgb_channels(name: str, count: int, channels: Sequence[Channel]) -> list[int]:
    """The indices of red, green and blue among `count` separate channels: by name, by colour, or else in order."""
    channels = channels if len(channels) == count else []
    if any(channel.is_fluorescent or _FLUOROPHORE.search(channel.name) for channel in channels):
        raise StainsegError(f"{name}: its channels are those of fluorescence; give a brightfield colour image of H&E")
    by_name = [_primary_in(channel.name) for channel in channels]
    by_colour = [int(np.argmax(c.colour)) if np.count_nonzero(c.colour) == 1 else None for c in channels]
    for primaries in (by_name, by_colour if count == 3 else []):
        if all(primaries.count(primary) == 1 for primary in range(3)):
            return [primaries.index(primary) for primary in range(3)]
    if count != 3:
        raise not_colour(name)
    return [0, 1, 2]


def _primary_in(channel_name: str) -> int | None:
    words = re.findall(r"[a-z]+", channel_name.lower())
    return next((index for index, colour in enumerate(_PRIMARIES) if colour in words or colour[0] in words), None)


def check_depth(name: str, dtype: np.dtype) -> None:
    if dtype.kind != "u" or dtype.itemsize > 2:
        raise StainsegError(f"{name}: pixels are {dtype}; save the image with 8 or 16 bits a channel")


def exposed_values(samples: np.ndarray) -> np.ndarray:
    """A thinned list of the 16-bit values that come from the camera, and not from black or white padding."""
    step = max(1, min(samples.shape[:2]) // 128)
    values = samples[::step, ::step, :3].ravel()
    return values[(values > 0) & (values < _WHITE_PADDING)]


def unused_bits(exposed: Iterable[np.ndarray]) -> int:
    """How many of 16 bits are empty: cameras fill 8, 10, 12, 14 or all.

    A brightfield image uses over a quarter of its range. A percentile finds that range in spite of hot pixels.
    """
    values = np.concatenate([np.empty(0, np.uint16), *exposed])
    return min(8, (16 - int(np.percentile(values, 99.5)).bit_length()) // 2 * 2) if len(values) else 0


def to_eight_bits(samples: np.ndarray, unused: int) -> np.ndarray:
    return np.minimum(samples >> (8 - unused), 255).astype(np.uint8)


def onto_white(rgba: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Transparent areas were never scanned: show them as glass."""
    rgba = np.ascontiguousarray(rgba[..., :4])
    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    if rgba.view("<u4").min() >= _OPAQUE:
        return rgb
    alpha = cv2.cvtColor(cv2.extractChannel(rgba, 3), cv2.COLOR_GRAY2RGB)
    return cv2.add(rgb if premultiplied else cv2.multiply(rgb, alpha, scale=1 / 255), ~alpha)
