"""Know a slide by its content, wherever it lies and whatever it is called."""

import hashlib
from pathlib import Path

import numpy as np

from stainseg_monai.core.ownership import checksum
from stainseg_monai.io.slides.opening import files_of_slide

READ_WHOLE_BYTES = 32 * 2**20
_BLOCK_BYTES, _BLOCKS = 2**16, 64


def content_id(path: Path, pixels: int) -> str:
    """A digest of a slide's files that costs at most 32 MB of reading, however large a compressed slide is.

    A small slide is read whole. Of a large one, the files' sizes and 64 evenly spaced blocks count, since a change to
    compressed pixels also changes the size. That is not so for uncompressed pixels, so those are read whole too.

    Args:
        path: the slide.
        pixels: its width times its height, by which an uncompressed slide is recognized.
    """
    files = sorted((file.stat().st_size, file) for file in files_of_slide(path) if file.is_file())
    sizes = [size for size, _ in files]
    if sum(sizes) <= READ_WHOLE_BYTES or sum(sizes) >= 3 * pixels:
        parts = sorted(bytes.fromhex(checksum(file)) for _, file in files)
    else:
        # The files count as one, from the smallest, which holds any metadata, to the largest.
        ends = np.cumsum(sizes)
        offsets = np.linspace(0, ends[-1] - _BLOCK_BYTES, _BLOCKS).astype(np.int64)
        places = np.searchsorted(ends, offsets, side="right")
        parts = [
            _block(files[at][1], offset - ends[at] + sizes[at]) for at, offset in zip(places, offsets, strict=True)
        ]
    return hashlib.sha256(b"".join([repr(sizes).encode(), *parts])).hexdigest()[:32]


def _block(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_BLOCK_BYTES)
