"""Cut an image into the compressed tiles of a pyramid. Workers encode, and one writer stores what they made."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box

TILE = 512
FACTOR = 4


class Piece(NamedTuple):
    """What a box adds to a pyramid. Each entry starts with a level and a box in that level's pixels.

    Args:
        tiles: the tiles that it covers whole, compressed.
        parts: its pixels in those tiles that it shares with other boxes.
    """

    tiles: list[tuple[int, Box, bytes]]
    parts: list[tuple[int, Box, np.ndarray]]


class PyramidEncoder:
    """Compresses any box of an image, with its share of the coarser levels. It keeps no state, and can be pickled.

    Args:
        bounds: the extent of level 0, from (0, 0).
        colour: whether the pixels are H×W×3 uint8 colours, rather than H×W integer ids.
        compress: turns one whole tile into its stored bytes.
        tile: the side of a tile, in pixels.
    """

    def __init__(self, bounds: Box, colour: bool, compress: Callable[[np.ndarray], bytes], tile: int = TILE) -> None:
        self.colour, self.tile, self._compress = colour, tile, compress
        self.samples: tuple[int, ...] = (3,) if colour else ()
        self.dtype = np.dtype(np.uint8 if colour else np.int32)  # QuPath cannot open uint32
        self.levels = [bounds]
        while max(self.levels[-1].shape) > tile:
            self.levels.append(_reduced(self.levels[-1]))

    def encode(self, box: Box, pixels: np.ndarray, level: int = 0) -> Piece:
        """The piece for the `pixels` of a `box` of that level."""
        piece, shrunk = Piece([], []), []
        for cell in box.cells(self.tile, self.tile):
            tile, part = cell.clip(self.levels[level]), cell.clip(box)
            values = pixels[part.within(box)]
            if part != tile:
                piece.parts.append((level, part, values.copy()))
                continue
            values = self._padded(values)
            piece.tiles.append((level, tile, self._compress(values)))
            if level + 1 < len(self.levels):
                shrunk.append((_reduced(tile), self._shrunk(values)))
        if shrunk:
            above = Box(*shrunk[0][0][:2], *shrunk[-1][0][2:])  # the whole tiles of a box form a box
            joined = self.empty(above)
            for part, values in shrunk:
                joined[part.within(above)] = values[: part.height, : part.width]
            coarser = self.encode(above, joined, level + 1)
            piece.tiles.extend(coarser.tiles)
            piece.parts.extend(coarser.parts)
        return piece

    def empty(self, box: Box) -> np.ndarray:
        return np.empty((*box.shape, *self.samples), self.dtype)

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        pixels = np.ascontiguousarray(pixels, self.dtype)
        below, beside = self.tile - pixels.shape[0], self.tile - pixels.shape[1]
        return cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_REPLICATE) if below or beside else pixels

    def _shrunk(self, pixels: np.ndarray) -> np.ndarray:
        if not self.colour:
            return pixels[::FACTOR, ::FACTOR]
        for _ in range(2):  # OpenCV halves several times faster than it quarters
            pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return pixels


class TilePyramid(ABC):
    """Stores pieces, which must cover the image exactly once. Call `add` or `write`, then `finish` and `close`.

    Pieces may come in any order, but from one thread at a time. Their tiles are appended to `file` as they come.
    """

    def __init__(self, encoder: PyramidEncoder, file: BinaryIO) -> None:
        self.encoder, self._file = encoder, file
        # For each tile, where its bytes start in the file and how many there are.
        self._places = [
            np.zeros((*(-(-side // encoder.tile) for side in level.shape), 2), np.int64) for level in encoder.levels
        ]
        self._unfinished: dict[tuple[int, Box], tuple[np.ndarray, int]] = {}

    def write(self, box: Box, pixels: np.ndarray) -> None:
        """Encode a box of level 0, and add it."""
        self.add(self.encoder.encode(box, pixels))

    def add(self, piece: Piece) -> None:
        for level, tile, encoded in piece.tiles:
            self._store(level, tile, encoded)
        for level, part, pixels in piece.parts:
            self._gather(level, part, pixels)

    def finish(self) -> None:
        if not all(places[..., 1].all() for places in self._places):
            raise RuntimeError("the pyramid was not covered by the pieces written")
        self._complete_files()

    def close(self) -> None:
        self._file.close()

    @abstractmethod
    def _complete_files(self) -> None:
        """Turn the stored tiles into the finished file or files."""

    def _store(self, level: int, tile: Box, encoded: bytes) -> None:
        side = self.encoder.tile
        self._places[level][tile.top // side, tile.left // side] = self._file.tell(), len(encoded)
        self._file.write(encoded)

    def _gather(self, level: int, part: Box, pixels: np.ndarray) -> None:
        """Put a part into its tile, and encode the tile once it is complete."""
        tile = part.snap(self.encoder.tile, self.encoder.tile).clip(self.encoder.levels[level])
        begun = self._unfinished.pop((level, tile), None)
        gathered, filled = begun or (self.encoder.empty(tile), 0)
        gathered[part.within(tile)] = pixels
        if filled + part.area == tile.area:
            self.add(self.encoder.encode(tile, gathered, level))
        else:
            self._unfinished[level, tile] = gathered, filled + part.area


def _reduced(box: Box) -> Box:
    """A box's place on the next coarser level."""
    return Box(*(edge // FACTOR for edge in box.snap(FACTOR, FACTOR)))
