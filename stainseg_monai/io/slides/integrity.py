"""Recognize unfinished copies, which decoders accept without complaint.

Many copying tools give a file its full length first, so the part that never arrived consists of zeros.
"""

import io
import re
import struct
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import ImageFile, JpegImagePlugin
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
_DESCRIPTION = 270
_LOST_TEXT = re.compile(rb"\0{64}|<\?xml(?!.*>[\s\0]*\Z)", re.DOTALL)
_BLOCK = 2**20
_ROW_END = 6  # bytes, enough for one pixel and the alignment of a row


def lacks_end_marker(encoded: bytes) -> bool:
    """The search starts at the end, so a whole stream costs nothing."""
    return encoded.rfind(END_MARKER) < 0


def check_picture(name: str, picture: ImageFile.ImageFile, encoded: bytes) -> None:
    """Refuse a picture whose pixels stop early. `encoded` is the whole file."""
    if isinstance(picture, JpegImagePlugin.JpegImageFile):
        is_unfinished = _jpeg_is_unfinished(encoded, sum(len(segment) + 4 for _, segment in picture.applist))
    elif picture.format == "JPEG2000":
        is_unfinished = lacks_end_marker(encoded)
    elif picture.format == "PNG":
        is_unfinished = encoded.rfind(b"IEND") < 0
    elif picture.format == "BMP":
        start = picture.tile[0].offset
        length = len(encoded) - start
        is_unfinished = _stops_inside_a_row(io.BytesIO(encoded), start, length, length // picture.height)
    else:
        is_unfinished = picture.format == "WEBP" and encoded.endswith(_GAP)
    if is_unfinished:
        raise damaged(name, UNFINISHED)


def _jpeg_is_unfinished(encoded: bytes, header_bytes: int) -> bool:
    """`header_bytes` covers the application segments, in which a thumbnail has markers of its own."""
    start = encoded.find(b"\xff\xda", header_bytes)
    end = encoded.find(END_MARKER, start)
    return end < 0 or (_USUAL_HUFFMAN_TABLE in encoded[header_bytes:start] and encoded.find(_GAP, start, end) >= 0)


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
    if _has_lost_description(tiff):
        raise damaged(name, "its description breaks off")
    if tiff.is_imagej and len(tiff.pages) == 1:
        first = tiff.pages.first
        if (
            first.is_contiguous
            and first.dataoffsets[0] + tiff.imagej_metadata.get("images", 1) * first.nbytes > file.size
        ):
            raise damaged(name, UNFINISHED)
    for level in (level for series in tiff.series for level in series.levels):
        if any(page is None for page in level.pages):
            raise damaged(name, "some of its planes are missing, or lie in another file that is missing")
        last = level.pages[-1]
        _check_page(name, last, level.nbytes - last.nbytes if level.is_truncated else 0)


def _has_lost_description(tiff: tifffile.TiffFile) -> bool:
    """OME-XML often comes last. Without it, a label photo would pass for one more unnamed page."""
    file, layout, page = tiff.filehandle, tiff.tiff, tiff.pages.first
    if description := page.tags.get(_DESCRIPTION):
        file.seek(description.valueoffset)
        is_last = description.valueoffset + description.count >= file.size - 1
        return is_last and bool(_LOST_TEXT.match(file.read(description.count)))
    # tifffile drops a tag whose value lies past the end of the file.
    file.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    return any(
        entry[0] == _DESCRIPTION
        for entry in struct.iter_unpack(layout.tagheaderformat, file.read(count * layout.tagsize))
    )


def _check_page(name: str, page: tifffile.TiffPage | tifffile.TiffFrame, shift: int) -> None:
    layout, file = page.keyframe, page.parent.filehandle
    if not len(page.dataoffsets) == len(page.databytecounts) >= np.prod(layout.chunked):
        raise damaged(name, "its list of tiles breaks off")
    last = int(np.argmax(np.add(page.dataoffsets, page.databytecounts)))
    start, length = page.dataoffsets[last] + shift, page.databytecounts[last]
    if start + length > file.size:
        raise damaged(name, UNFINISHED)
    file.open()
    span = start + length - page.dataoffsets[0]
    if length and layout.compression in ENDS_WITH_MARKER:
        file.seek(start)
        if lacks_end_marker(file.read(length)):
            raise damaged(name, UNFINISHED)
    elif layout.compression == COMPRESSION.NONE and span == shift + sum(page.databytecounts):
        row = (layout.tilewidth or layout.imagewidth) * layout.shaped[-1] * layout.bitspersample // 8
        if _stops_inside_a_row(file, page.dataoffsets[0], span, row):
            raise damaged(name, UNFINISHED)


def _stops_inside_a_row(file: BinaryIO, start: int, length: int, row: int) -> bool:
    """Whether `length` bytes of uncompressed rows, each of `row` bytes, turn into zeros in the middle of one.

    Black padding does not: it starts with a row, or also covers the end of the row above.
    """
    filled, block, kept = length, 2 * row, 0
    while filled and not kept:
        size = min(filled, block)
        file.seek(start + filled - size)
        kept = len(file.read(size).rstrip(b"\0"))
        filled, block = filled - size + kept, _BLOCK
    if row <= _ROW_END or not row < filled < length - row or not 0 < filled % row < row - _ROW_END:
        return False
    file.seek(start + filled // row * row - _ROW_END)
    return any(file.read(_ROW_END))
