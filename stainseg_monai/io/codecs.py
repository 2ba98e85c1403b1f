"""Compress pixels. Equal pixels always give equal bytes."""

import imagecodecs
import numpy as np
from isal import isal_zlib

_JPEG_QUALITY = 90
_FIRST_BLOCK_BYTES = 8


def encode_jpeg(pixels: np.ndarray) -> bytes:
    """H×W×3 uint8 pixels as JPEG with 4:2:0 chroma."""
    return bytes(imagecodecs.jpeg8_encode(pixels, level=_JPEG_QUALITY, subsampling="420"))


def deflate(values: np.ndarray) -> bytes:
    """An array's bytes as a zlib stream. On tissue, ISA-L compresses as well as libdeflate, three times as fast."""
    data, compressor = np.ascontiguousarray(values).data.cast("B"), isal_zlib.compressobj(1)
    # At the start of a stream, ISA-L's vector code hashes its own address, so about one stream in 5,000 would come out
    # differently from run to run. A tiny first block is handled by other code.
    first = compressor.compress(data[:_FIRST_BLOCK_BYTES]) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)
    return b"".join((first, compressor.compress(data[_FIRST_BLOCK_BYTES:]), compressor.flush()))


def horizontal_differences(pixels: np.ndarray) -> np.ndarray:
    """Each uint8 pixel less its left neighbour, which is TIFF's predictor 2 and PNG's filter Sub."""
    differences = np.empty(pixels.shape, np.uint8)
    differences[:, 0] = pixels[:, 0]
    np.subtract(pixels[:, 1:], pixels[:, :-1], out=differences[:, 1:])
    return differences


def deflate_with_predictor(pixels: np.ndarray) -> bytes:
    return deflate(horizontal_differences(pixels))
