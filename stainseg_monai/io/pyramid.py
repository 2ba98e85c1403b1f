"""Write a tiled pyramid as OME-TIFF."""

import math
import struct
import uuid
from itertools import pairwise, repeat
from pathlib import Path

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

    The headers are written first, and the tiles straight after them, so that finishing copies no pixels.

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
        super().__init__(tiff_encoder(bounds, colour, lossy), path.open("w+b"))
        self._pixel_size, self._checksum = pixel_size, 0
        try:
            self._write_headers(lossy)
        except BaseException:
            self.close()
            raise

    def _write_headers(self, lossy: bool) -> None:
        encoder, size = self.encoder, self._pixel_size
        metadata = {
            "axes": "YXS" if encoder.colour else "YX",
            **({"PhysicalSizeX": size.x, "PhysicalSizeY": size.y} if size else {}),
            "UUID": _BLANK_UUID,
        }
        tiles = [places.size // 2 for places in self._places]
        plain_bytes = sum(tiles) * encoder.tile**2 * math.prod(encoder.samples) * encoder.dtype.itemsize
        with tifffile.TiffWriter(self._file, bigtiff=plain_bytes > _BIGTIFF_FROM_BYTES, ome=True) as tiff:
            for level, bounds in enumerate(encoder.levels):
                tiff.write(
                    repeat(b"", tiles[level]),
                    shape=(*bounds.shape, *encoder.samples),
                    dtype=encoder.dtype,
                    tile=(encoder.tile, encoder.tile),
                    photometric="rgb" if encoder.colour else "minisblack",
                    compression="jpeg" if lossy else "zlib",
                    predictor=encoder.colour and not lossy,
                    resolution=size and tuple(1e4 / (side * FACTOR**level) for side in size),
                    resolutionunit="CENTIMETER" if size else None,
                    subifds=len(tiles) - 1 if level == 0 else None,
                    subfiletype=1 if level else 0,
                    iccprofile=srgb_profile() if encoder.colour and not level else None,
                    metadata=None if level else metadata,
                )
        self._file.seek(0, 2)

    def _store(self, level: int, tile: Box, encoded: bytes) -> None:
        super()._store(level, tile, encoded)
        self._checksum += isal_zlib.crc32(encoded, isal_zlib.crc32(f"{level}{tile}".encode()))

    def _complete_files(self) -> None:
        self._file.seek(0)
        with tifffile.TiffFile(self._file) as tiff:
            first = tiff.pages.first
            for page, places in zip((first, *(first.pages or ())), self._places, strict=True):
                offsets, lengths = places.reshape(-1, 2).T.tolist()
                page.tags["TileOffsets"].overwrite(offsets)
                page.tags["TileByteCounts"].overwrite(lengths)
            # tifffile's own UUID would give away this machine's network address, and make equal results differ.
            identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{self._checksum}{self._pixel_size}")
            first.tags["ImageDescription"].overwrite(first.description.replace(_BLANK_UUID, str(identity)).encode())
            if self.encoder.colour:
                _chain_levels(tiff)
        self._file.flush()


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
