"""Recognize unfinished copies, which decoders accept without complaint.

Many copying tools give a file its full length first, so the part that never arrived consists of zeros.
"""

import numpy as np
import tifffile
from tifffile import COMPRESSION

from stainseg_monai.io.slides.slide import damaged

# JPEG and JPEG 2000 streams end with this marker, and their compressed pixels never contain it.
END_MARKER = b"\xff\xd9"
ENDS_WITH_MARKER = frozenset(
    COMPRESSION[name] for name in ("JPEG", "JPEG2000", "JPEG_2000_LOSSY", "APERIO_JP2000_RGB", "APERIO_JP2000_YCBC")
)
UNFINISHED = "its pixels stop before their end"
# The code lengths of the JPEG standard's usual table for luminance. With it, no image encodes to a long run of zeros.
_USUAL_HUFFMAN_TABLE = bytes.fromhex("0002010303020403050504040000017d")
_GAP = bytes(512)
_BLOCK = 2**20


def lacks_end_marker(encoded: bytes) -> bool:
    """The search starts at the end, so a whole stream costs nothing."""
    return encoded.rfind(END_MARKER) < 0


def check_jpeg(name: str, encoded: bytes, header_bytes: int) -> None:
    """`header_bytes` covers the application segments, in which a thumbnail has markers of its own."""
    start = encoded.find(b"\xff\xda", header_bytes)
    end = encoded.find(END_MARKER, start)
    if end < 0 or (_USUAL_HUFFMAN_TABLE in encoded[header_bytes:start] and encoded.find(_GAP, start, end) >= 0):
        raise damaged(name, UNFINISHED)


def check_tiff(name: str, tiff: tifffile.TiffFile) -> None:
    """Refuse a TIFF whose list of pages breaks off, or whose last stored pixels are missing."""
    file = tiff.filehandle
    if not len(tiff.pages):
        raise damaged(name, "its first page is missing")
    file.seek(tiff.pages.next_page_offset)
    if any(file.read(tiff.tiff.offsetsize)) or not all(
        len(page.dataoffsets) for page in (tiff.pages[0], tiff.pages[-1])
    ):
        raise damaged(name, "its list of pages breaks off")
    for level in (level for series in tiff.series for level in series.levels):
        if any(page is None for page in level.pages):
            raise damaged(name, "some of its planes are missing, or lie in another file that is missing")
        last = level.pages[-1]
        _check_page(name, last, level.nbytes - last.nbytes if level.is_truncated else 0)


def _check_page(name: str, page: tifffile.TiffPage | tifffile.TiffFrame, shift: int) -> None:
    layout, file = page.keyframe, page.parent.filehandle
    if not len(page.dataoffsets) == len(page.databytecounts) >= np.prod(layout.chunked):
        raise damaged(name, "its list of tiles breaks off")
    last = int(np.argmax(np.add(page.dataoffsets, page.databytecounts)))
    start, length = page.dataoffsets[last] + shift, page.databytecounts[last]
    if start + length > file.size:
        raise damaged(name, UNFINISHED)
    file.open()
    if length and layout.compression in ENDS_WITH_MARKER:
        file.seek(start)
        if lacks_end_marker(file.read(length)):
            raise damaged(name, UNFINISHED)
    elif layout.is_contiguous and _stops_inside_a_row(file, layout, page.dataoffsets[0] + shift):
        raise damaged(name, UNFINISHED)


def _stops_inside_a_row(file: tifffile.FileHandle, layout: tifffile.TiffPage, start: int) -> bool:
    """For uncompressed pixels. Black padding starts with a row, or also covers the end of the row above."""
    row = layout.imagewidth * layout.shaped[-1] * layout.bitspersample // 8
    filled, block = layout.nbytes, 2 * row
    while filled:
        size = min(filled, block)
        file.seek(start + filled - size)
        kept = len(file.read(size).rstrip(b"\0"))
        filled, block = filled - size + kept, _BLOCK
        if kept:
            break
    if not row < filled < layout.nbytes - row or not 0 < filled % row < row - 8:
        return False
    file.seek(start + filled // row * row - 3)
    return any(file.read(3))
