"""Write a mask of the nuclei as a tiled binary Segmentation, without the tiles that are empty."""

import struct
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.tag import Tag
from pydicom.uid import SegmentationStorage

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.dicom.derivation import NUCLEUS, OUTLINE_COLOUR, Derivation, decimals, new_uid
from stainseg_monai.io.dicom.encoding import MAX_VALUE_BYTES, dicom_file, encoded_element, item

TILE = 512
_FRAME_BYTES = TILE * TILE // 8
MAX_FRAMES = MAX_VALUE_BYTES // _FRAME_BYTES
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "RowPositionInTotalImagePixelMatrix": "PlanePositionSlideSequence",
    "ColumnPositionInTotalImagePixelMatrix": "PlanePositionSlideSequence",
}


def packed_parts(box: Box, mask: np.ndarray) -> dict[Box, np.ndarray]:
    """The bits of a box's mask in each frame where any are set. The box's left and right must be multiples of 8."""
    bits = np.packbits(mask, axis=1, bitorder="little")
    parts = (frame.clip(box) for frame in box.cells(TILE, TILE))
    return {part: held for part in parts if (held := bits[_in_bytes(part).within(_in_bytes(box))]).any()}


class SegmentationWriter:
    """Collects pieces of the mask, which may overlap, and writes each tile once `settle_above` says it is complete."""

    def __init__(self, path: Path, derivation: Derivation) -> None:
        self._path, self._derivation = path, derivation
        self._open: dict[Box, np.ndarray] = {}
        self._corners: list[tuple[int, int]] = []
        self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115

    def add(self, parts: dict[Box, np.ndarray]) -> None:
        """Add the `packed_parts` of a piece."""
        for part, bits in parts.items():
            frame = part.snap(TILE, TILE)
            held = self._open.setdefault(frame, np.zeros((TILE, TILE // 8), np.uint8))
            held[_in_bytes(part).within(_in_bytes(frame))] |= bits

    def settle_above(self, row: int) -> None:
        for top, left in sorted((frame.top, frame.left) for frame in self._open if frame.bottom <= row):
            self._spool.write(self._open.pop(Box(left, top, left + TILE, top + TILE)).tobytes())
            self._corners.append((top, left))

    def finish(self) -> None:
        self.settle_above(self._derivation.bounds.bottom + TILE)
        if not self._corners:  # an image must have a frame
            self._spool.write(bytes(_FRAME_BYTES))
            self._corners.append((0, 0))
        self._spool.seek(0)
        with dicom_file(self._path, self._header()) as stream:
            stream.sequence("PerFrameFunctionalGroupsSequence", self._frame_places())
            stream.plain_pixels(iter(partial(self._spool.read, 2**20), b""), len(self._corners) * _FRAME_BYTES)

    def close(self) -> None:
        self._spool.close()

    def _header(self) -> Dataset:
        derivation = self._derivation
        header = derivation.header(SegmentationStorage, "SEG", (new_uid(), 9002, "stainseg nuclei mask"))
        header.update(derivation.tiled_image(derivation.bounds, TILE, codes.DCM.SegmentationImageDerivation))
        header.SharedFunctionalGroupsSequence[0].SegmentIdentificationSequence = [item(ReferencedSegmentNumber=1)]
        segment = hd.seg.SegmentDescription(
            1, "Nuclei", NUCLEUS["category"], NUCLEUS["type"], "AUTOMATIC", derivation.algorithm
        )
        segment.RecommendedDisplayCIELabValue = list(OUTLINE_COLOUR.value)
        dimensions = [
            item(
                DimensionOrganizationUID=header.DimensionOrganizationSequence[0].DimensionOrganizationUID,
                DimensionIndexPointer=Tag(attribute),
                FunctionalGroupPointer=Tag(group),
            )
            for attribute, group in _DIMENSIONS.items()
        ]
        header.update(
            item(
                ImageType=["DERIVED", "PRIMARY"],
                PatientOrientation=None,
                ContentLabel="NUCLEI",
                ContentDescription="Nuclei found by stainseg, for research",
                ContentCreatorName=None,
                SegmentationType="BINARY",
                SegmentsOverlap="NO",
                SegmentSequence=[segment],
                SamplesPerPixel=1,
                PhotometricInterpretation="MONOCHROME2",
                BitsAllocated=1,
                BitsStored=1,
                HighBit=0,
                NumberOfFrames=len(self._corners),
                DimensionOrganizationType="TILED_SPARSE",
                DimensionIndexSequence=dimensions,
            )
        )
        return header

    def _frame_places(self) -> Iterator[bytes]:
        tops, lefts = np.transpose(self._corners)
        ranks = np.transpose([np.unique(axis, return_inverse=True)[1] + 1 for axis in (tops, lefts)])
        on_glass = self._derivation.on_glass_mm(lefts, tops)
        for (top, left), rank, place_mm in zip(self._corners, ranks.tolist(), on_glass.tolist(), strict=True):
            x, y = decimals(*place_mm)
            place = {  # in the order of their tags
                "XOffsetInSlideCoordinateSystem": x.encode(),
                "YOffsetInSlideCoordinateSystem": y.encode(),
                "ZOffsetInSlideCoordinateSystem": b"0",
                "ColumnPositionInTotalImagePixelMatrix": struct.pack("<i", left + 1),
                "RowPositionInTotalImagePixelMatrix": struct.pack("<i", top + 1),
            }
            content = encoded_element("DimensionIndexValues", struct.pack("<3I", 1, *rank))
            position = b"".join(starmap(encoded_element, place.items()))
            yield encoded_element("FrameContentSequence", content) + encoded_element(
                "PlanePositionSlideSequence", position
            )


def _in_bytes(box: Box) -> Box:
    return Box(box.left // 8, box.top, box.right // 8, box.bottom)
