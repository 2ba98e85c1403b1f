"""Build a tiled pyramid from pieces that arrive in any order, from any thread, and write it as OME-TIFF."""

import struct
import tempfile
import threading
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.icc import srgb_profile

TILE = 512
FACTOR = 4
_JPEG_QUALITY = 90


def encode_jpeg(pixels: np.ndarray) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=_JPEG_QUALITY, subsampling="420"))


class TilePyramid(ABC):
    """A pyramid built from pieces of H×W×3 uint8 colours or H×W integer ids, which must cover `bounds` exactly once.

    A file holds its tiles in order, so finished tiles wait, compressed, in a temporary file beside it.
    """

    def __init__(self, path: Path, bounds: Box, colour: bool, tile: int = TILE) -> None:
        self._path, self._colour, self._tile = path, colour, tile
        self._samples: tuple[int, ...] = (3,) if colour else ()
        self._dtype = np.dtype(np.uint8 if colour else np.int32)  # QuPath cannot open uint32
        self._levels = [bounds]
        while max(self._levels[-1].shape) > self._tile:
            height, width = (-(-side // FACTOR) for side in self._levels[-1].shape)
            self._levels.append(Box(0, 0, width, height))
        # For each tile, where its bytes start in the spool and how many there are.
        self._places = [
            np.zeros((*(-(-side // self._tile) for side in level.shape), 2), np.int64) for level in self._levels
        ]
        self._unfinished: dict[tuple[int, Box], tuple[np.ndarray, int]] = {}
        self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self._lock = threading.Lock()
        self._checksum = 0  # of all tiles, in any order

    def write(self, box: Box, pixels: np.ndarray, level: int = 0) -> None:
        for cell in box.cells(self._tile, self._tile):
            tile, part = cell.clip(self._levels[level]), cell.clip(box)
            piece = pixels[part.within(box)]
            whole = piece if part == tile else self._gather(level, tile, part, piece)
            if whole is not None:
                self._store(level, tile, whole)

    def finish(self) -> None:
        if not all(places[..., 1].all() for places in self._places):
            raise RuntimeError(f"{self._path} was not covered by the pieces written")
        self._write_levels()

    def close(self) -> None:
        self._spool.close()

    def _gather(self, level: int, tile: Box, part: Box, piece: np.ndarray) -> np.ndarray | None:
        """Add a piece to its tile, and return the tile once it is complete."""
        with self._lock:
            pixels, filled = self._unfinished.pop((level, tile), None) or (
                np.empty((*tile.shape, *self._samples), self._dtype),
                0,
            )
            pixels[part.within(tile)] = piece
            if filled + part.area == tile.area:
                return pixels
            self._unfinished[level, tile] = pixels, filled + part.area
            return None

    def _store(self, level: int, tile: Box, pixels: np.ndarray) -> None:
        if tile.shape != (self._tile, self._tile):
            margins = [(0, self._tile - tile.height), (0, self._tile - tile.width), (0, 0)]
            pixels = np.pad(pixels, margins[: pixels.ndim], mode="edge")
        pixels = np.ascontiguousarray(pixels, self._dtype)
        encoded = self._encode(pixels)
        checksum = zlib.crc32(encoded, zlib.crc32(f"{level}{tile}".encode()))
        with self._lock:
            self._places[level][tile.top // self._tile, tile.left // self._tile] = self._spool.tell(), len(encoded)
            self._spool.write(encoded)
            self._checksum += checksum
        if level + 1 < len(self._levels):
            above = Box(*(edge // FACTOR for edge in tile.snap(FACTOR, FACTOR)))
            self.write(above, self._shrink(pixels)[: above.height, : above.width], level + 1)

    @abstractmethod
    def _encode(self, pixels: np.ndarray) -> bytes:
        """Compress one whole tile."""

    @abstractmethod
    def _write_levels(self) -> None:
        """Turn the spooled tiles into the finished file or files."""

    def _shrink(self, pixels: np.ndarray) -> np.ndarray:
        if not self._colour:
            return pixels[::FACTOR, ::FACTOR]
        for _ in range(2):  # OpenCV halves several times faster than it quarters
            pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return pixels

    def _spooled(self, level: int) -> Iterator[bytes]:
        for start, length in self._places[level].reshape(-1, 2):
            self._spool.seek(start)
            yield self._spool.read(length)


class PyramidWriter(TilePyramid):
    """Write a tiled OME-TIFF with levels a quarter as wide as the last. Call `write`, then `finish` and `close`.

    Args:
        path: The file to write. Its suffix does not change the format.
        bounds: The extent of level 0, from (0, 0).
        pixel_size: The µm per pixel of level 0, or None if they are unknown.
        colour: Whether the pieces are sRGB colours rather than ids. OpenSlide opens colour pyramids with all levels.
        lossy: Whether colours are stored as JPEG rather than with lossless compression.
    """

    def __init__(
        self, path: Path, bounds: Box, pixel_size: PixelSize | None, colour: bool, lossy: bool = False
    ) -> None:
        super().__init__(path, bounds, colour, min(TILE, max(bounds.snap(16, 16).shape)))
        self._pixel_size, self._lossy = pixel_size, lossy

    def _encode(self, pixels: np.ndarray) -> bytes:
        if self._lossy:
            return encode_jpeg(pixels)
        return bytes(
            imagecodecs.deflate_encode(imagecodecs.delta_encode(pixels, axis=1) if self._colour else pixels, 1)
        )

    def _write_levels(self) -> None:
        size = self._pixel_size
        metadata = {
            "axes": "YXS" if self._colour else "YX",
            **({"PhysicalSizeX": size.x, "PhysicalSizeY": size.y} if size else {}),
            # The default would give away this machine's network address, and make equal results differ.
            "UUID": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._checksum}{size}")),
        }
        with tifffile.TiffWriter(self._path, bigtiff=self._spool.tell() > 2**31, ome=True) as tiff:
            for level, bounds in enumerate(self._levels):
                tiff.write(
                    self._spooled(level),
                    shape=(*bounds.shape, *self._samples),
                    dtype=self._dtype,
                    tile=(self._tile, self._tile),
                    photometric="rgb" if self._colour else "minisblack",
                    compression="jpeg" if self._lossy else "zlib",
                    predictor=self._colour and not self._lossy,
                    resolution=size and tuple(1e4 / (side * FACTOR**level) for side in size),
                    resolutionunit="CENTIMETER" if size else None,
                    subifds=len(self._levels) - 1 if level == 0 else None,
                    subfiletype=1 if level else 0,
                    iccprofile=srgb_profile() if self._colour and not level else None,
                    metadata=None if level else metadata,
                )
        if self._colour:
            _chain_levels(self._path)


def _chain_levels(path: Path) -> None:
    """Also list the reduced levels as the pages after the first.

    OME-TIFF readers look for levels in the first page's SubIFDs, and OpenSlide in the chain of pages. Both lists can
    point to the same levels, so no pixel is stored twice.
    """
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        file, layout, first = tiff.filehandle, tiff.tiff, tiff.pages.first
        for page, following in pairwise((first.offset, *(first.subifds or ()))):
            file.seek(page)
            (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
            file.seek(page + layout.tagnosize + tag_count * layout.tagsize)
            file.write(struct.pack(layout.offsetformat, following))
