"""Write a tiled pyramid as OME-TIFF."""

import io
import math
import struct
import uuid
from functools import lru_cache
from itertools import pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from isal import isal_zlib

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.codecs import deflate, deflate_with_predictor, encode_jpeg
from stainseg_monai.io.icc import srgb_profile
from stainseg_monai.io.pyramid_tiles import FACTOR, TILE, PyramidEncoder, TilePyramid

_BIGTIFF_FROM_BYTES = 3 * 2**30  # of uncompressed pixels, as the format is chosen before any are compressed
_BLANK_UUID = str(uuid.UUID(int=0))


def tiff_encoder(bounds: Box, colour: bool, lossy: bool = False) -> PyramidEncoder:
    """Makes the pieces for a `PyramidWriter` of the same arguments."""
    compress = encode_jpeg if lossy else deflate_with_predictor if colour else deflate
    return PyramidEncoder(bounds, colour, compress, min(TILE, max(bounds.snap(16, 16).shape)))


class PyramidWriter(TilePyramid):
    """Writes a tiled OME-TIFF with levels a quarter as wide as the last.

    Tiles go straight into the file, behind room for the headers, so that finishing copies no pixels.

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
        self._headers = _headers(bounds, pixel_size, colour, lossy)
        self._pixel_size, self._checksum = pixel_size, 0
        super().__init__(tiff_encoder(bounds, colour, lossy), path.open("wb"))
        self._file.seek(len(self._headers.content))

    def _store(self, level: int, tile: Box, encoded: bytes) -> None:
        super()._store(level, tile, encoded)
        self._checksum += isal_zlib.crc32(encoded, isal_zlib.crc32(f"{level}{tile}".encode()))

    def _complete_files(self) -> None:
        # tifffile's own UUID would give away this machine's network address, and make equal results differ.
        identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{self._checksum}{self._pixel_size}")
        content = bytearray(self._headers.content.replace(_BLANK_UUID.encode(), str(identity).encode()))
        for arrays, places in zip(self._headers.tile_arrays, self._places, strict=True):
            for (start, dtype), values in zip(arrays, places.reshape(-1, 2).T, strict=True):
                np.frombuffer(content, dtype, len(values), start)[:] = values
        self._file.seek(0)
        self._file.write(content)
        self._file.flush()


class _Headers(NamedTuple):
    """A file with no tiles yet, and for each level the place and type of its tiles' offsets and of their lengths."""

    content: bytes
    tile_arrays: list[list[tuple[int, str]]]


@lru_cache(4)  # a folder of tiles needs the same ones again and again
def _headers(bounds: Box, size: PixelSize | None, colour: bool, lossy: bool) -> _Headers:
    encoder, file = tiff_encoder(bounds, colour, lossy), io.BytesIO()
    metadata = {
        "axes": "YXS" if colour else "YX",
        **({"PhysicalSizeX": size.x, "PhysicalSizeY": size.y} if size else {}),
        "UUID": _BLANK_UUID,
    }
    padded = [level.snap(encoder.tile, encoder.tile).area for level in encoder.levels]
    plain_bytes = sum(padded) * math.prod(encoder.samples) * encoder.dtype.itemsize
    with tifffile.TiffWriter(file, bigtiff=plain_bytes > _BIGTIFF_FROM_BYTES, ome=True) as writer:
        for number, level in enumerate(encoder.levels):
            writer.write(
                repeat(b"", padded[number] // encoder.tile**2),
                shape=(*level.shape, *encoder.samples),
                dtype=encoder.dtype,
                tile=(encoder.tile, encoder.tile),
                photometric="rgb" if colour else "minisblack",
                compression="jpeg" if lossy else "zlib",
                predictor=colour and not lossy,
                resolution=size and tuple(1e4 / (side * FACTOR**number) for side in size),
                resolutionunit="CENTIMETER" if size else None,
                subifds=len(padded) - 1 if number == 0 else None,
                subfiletype=1 if number else 0,
                iccprofile=srgb_profile() if colour and not number else None,
                metadata=None if number else metadata,
            )
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        first = tiff.pages.first
        tags = [(page.tags["TileOffsets"], page.tags["TileByteCounts"]) for page in (first, *(first.pages or ()))]
        arrays = [[(tag.valueoffset, tiff.byteorder + tag.dataformat[-1]) for tag in pair] for pair in tags]
        if colour:
            _chain_levels(tiff)
    return _Headers(file.getvalue(), arrays)


def _chain_levels(tiff: tifffile.TiffFile) -> None:
    """Also list the reduced levels as the pages after the first.

    OME-TIFF readers look for levels in the first page's SubIFDs, and OpenSlide in the chain of pages. Both lists can
    point to the same levels, so no pixel is stored twice.
    """
    file, layout, first = tiff.filehandle, tiff.tiff, tiff.pages.first
    for page, following in pairwise((first.offset, *(first.subifds or ()))):
        file.seek(page)
        (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
        file.seek(page + layout.tagnosize + tag_count * layout.tagsize)
        file.write(struct.pack(layout.offsetformat, following))
