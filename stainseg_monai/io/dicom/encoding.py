"""Write DICOM files piece by piece, so that their pixels and outlines are never all in memory."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomFileLike
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.tag import ItemDelimiterTag, ItemTag, SequenceDelimiterTag, Tag, TagType

UNDEFINED_LENGTH = 0xFFFFFFFF
MAX_VALUE_BYTES = UNDEFINED_LENGTH - 1
FRAGMENT_HEAD_BYTES = 8


class DicomStream:
    """Writes elements as explicit VR, little endian. They must come in the order of their tags.

    pydicom copies a value from an open file piece by piece, but builds each sequence in memory. Here a sequence has
    no stated length, so that its items can follow one by one.
    """

    def __init__(self, file: DicomFileLike, character_set: str | list[str] | None) -> None:
        self._file, self._character_set = file, character_set

    def elements(self, dataset: Dataset) -> None:
        for element in dataset:
            if element.VR == "SQ":
                self.sequence(element.tag, element.value)
            else:
                write_data_element(self._file, element, self._character_set)

    def sequence(self, tag: TagType, items: Iterable[Dataset | bytes]) -> None:
        """An item may come as bytes, made by `encoded_element`."""
        self._begin(tag, b"SQ", UNDEFINED_LENGTH)
        for item in items:
            self._mark(ItemTag, UNDEFINED_LENGTH)
            if isinstance(item, bytes):
                self._file.write(item)
            else:
                self.elements(item)
            self._mark(ItemDelimiterTag, 0)
        self._mark(SequenceDelimiterTag, 0)

    def plain_pixels(self, frames: Iterable[bytes], length: int) -> None:
        self._begin("PixelData", b"OB", length)
        for frame in frames:
            self._file.write(frame)

    def compressed_pixels(self, offset_table: bytes, frames: Iterable[bytes]) -> None:
        """Frames must be of even length."""
        self._begin("PixelData", b"OB", UNDEFINED_LENGTH)
        for fragments in ([offset_table], frames):
            for fragment in fragments:
                self._mark(ItemTag, len(fragment))
                self._file.write(fragment)
        self._mark(SequenceDelimiterTag, 0)

    def _begin(self, tag: TagType, vr: bytes, length: int) -> None:
        self._file.write_tag(Tag(tag))
        self._file.write(vr + b"\0\0")
        self._file.write_UL(length)

    def _mark(self, tag: int, length: int) -> None:
        self._file.write_tag(tag)
        self._file.write_UL(length)


@contextmanager
def dicom_file(path: Path, header: Dataset) -> Iterator[DicomStream]:
    """Write the header, and yield the stream for what follows it."""
    with path.open("wb") as file:
        encoded = DicomFileLike(file)
        encoded.is_little_endian, encoded.is_implicit_VR = True, False
        encoded.write(bytes(128) + b"DICM")
        write_file_meta_info(encoded, header.file_meta)
        stream = DicomStream(encoded, header.get("SpecificCharacterSet"))
        stream.elements(header)
        yield stream


def encoded_element(keyword: str, value: bytes) -> bytes:
    """An element of short numbers or text, or a sequence of one item. It is for items that come by the thousand."""
    tag, vr = _tag_and_vr(keyword)
    if vr == b"SQ":
        return struct.pack("<4s2sxxIHHI", tag, vr, 8 + len(value), ItemTag.group, ItemTag.element, len(value)) + value
    value += b" " * (len(value) % 2)
    return struct.pack("<4s2sH", tag, vr, len(value)) + value


@cache
def _tag_and_vr(keyword: str) -> tuple[bytes, bytes]:
    tag = Tag(keyword)
    return struct.pack("<HH", tag.group, tag.element), dictionary_VR(tag).encode()


def item(**values: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset
