"""Write outlines and their measurements as Microscopy Bulk Simple Annotations."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import MicroscopyBulkSimpleAnnotationsStorage

from stainseg_monai.io.dicom.derivation import NUCLEUS, OUTLINE_COLOUR, Derivation, concept, new_uid
from stainseg_monai.io.dicom.encoding import dicom_file, item

# A value holds under 4 GiB, so after 2 GiB of coordinates a new group begins.
MAX_GROUP_VERTICES = 2**28
_OWN_SCHEME = "99STAINSEG"
MEASUREMENTS = {
    "area_um2": (codes.SCT.Area, codes.UCUM.SquareMicrometer),
    "perimeter_um": (codes.SCT.Perimeter, codes.UCUM.Micrometer),
    "major_axis_um": (codes.SCT.MajorAxis, codes.UCUM.Micrometer),
    "minor_axis_um": (codes.SCT.MinorAxis, codes.UCUM.Micrometer),
    "eccentricity": (Code("eccentricity", _OWN_SCHEME, "Eccentricity"), codes.UCUM.NoUnits),
    "hematoxylin": (Code("hematoxylin", _OWN_SCHEME, "Hematoxylin optical density"), codes.UCUM.NoUnits),
    "confidence": (Code("confidence", _OWN_SCHEME, "Confidence"), codes.UCUM.NoUnits),
}


class _Group:
    """Each array of an annotation group waits in a nameless file."""

    def __init__(self, folder: Path) -> None:
        self.count = self.vertices = 0
        self.arrays: dict[str, IO[bytes]] = {
            name: tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            for name in ("coordinates", "starts", *MEASUREMENTS)
        }

    def add(self, vertices: np.ndarray, starts: np.ndarray, table: Mapping[str, np.ndarray]) -> None:
        # Multiples of half a pixel are exact in 32 bits. Starts count values, not points, and from 1.
        self.arrays["coordinates"].write(vertices.astype("<f4").tobytes())
        self.arrays["starts"].write((2 * (starts + self.vertices) + 1).astype("<u4").tobytes())
        for name in MEASUREMENTS:
            self.arrays[name].write(table[name].astype("<f4").tobytes())
        self.count, self.vertices = self.count + len(starts), self.vertices + len(vertices)

    def rewound(self, name: str) -> IO[bytes]:
        self.arrays[name].seek(0)
        return self.arrays[name]


class AnnotationWriter:
    """Polygons stand in the order in which they are added."""

    def __init__(self, path: Path, derivation: Derivation) -> None:
        self._path, self._derivation = path, derivation
        self._groups: list[_Group] = []

    def add(self, vertices: np.ndarray, ring_sizes: np.ndarray, table: Mapping[str, np.ndarray]) -> None:
        """V×2 level-0 coordinates, of open rings that run clockwise in the image, with a row of `table` for each."""
        if not len(ring_sizes):
            return
        if not self._groups or self._groups[-1].vertices + len(vertices) > MAX_GROUP_VERTICES:
            self._groups.append(_Group(self._path.parent))
        starts = np.cumsum(ring_sizes) - ring_sizes
        if self._derivation.is_mirrored:  # the standard asks for clockwise as seen from above the slide
            vertices = vertices[np.repeat(2 * starts + ring_sizes - 1, ring_sizes) - np.arange(len(vertices))]
        self._groups[-1].add(vertices, starts, table)

    def finish(self) -> None:
        """Without polygons there is no file, since the standard allows no empty one."""
        if not self._groups:
            return
        series = new_uid(), 9001, "stainseg nuclei outlines"
        header = self._derivation.header(MicroscopyBulkSimpleAnnotationsStorage, "ANN", series)
        header.update(
            item(
                ContentLabel="NUCLEI",
                ContentDescription="Nuclei found by stainseg, for research",
                ContentCreatorName=None,
                AnnotationCoordinateType="2D",
                PixelOriginInterpretation="VOLUME",
                ReferencedImageSequence=[self._derivation.source_reference()],
                CodingSchemeIdentificationSequence=[
                    hd.coding_schemes.CodingSchemeIdentificationItem(_OWN_SCHEME, name="stainseg measurements")
                ],
                AnnotationGroupSequence=[self._describe(*entry) for entry in enumerate(self._groups, start=1)],
            )
        )
        with dicom_file(self._path, header):
            pass

    def close(self) -> None:
        for group in self._groups:
            for file in group.arrays.values():
                file.close()

    def _describe(self, number: int, group: _Group) -> Dataset:
        """highdicom's `AnnotationGroup` wants every polygon in memory, so the item is made here."""
        return item(
            AnnotationGroupNumber=number,
            AnnotationGroupUID=new_uid(),
            AnnotationGroupLabel="Nuclei",
            AnnotationGroupGenerationType="AUTOMATIC",
            AnnotationGroupAlgorithmIdentificationSequence=self._derivation.algorithm,
            AnnotationPropertyCategoryCodeSequence=concept(NUCLEUS["category"]),
            AnnotationPropertyTypeCodeSequence=concept(NUCLEUS["type"]),
            AnnotationAppliesToAllOpticalPaths="YES",
            RecommendedDisplayCIELabValue=list(OUTLINE_COLOUR.value),
            GraphicType="POLYGON",
            NumberOfAnnotations=group.count,
            PointCoordinatesData=group.rewound("coordinates"),
            LongPrimitivePointIndexList=group.rewound("starts"),
            MeasurementsSequence=[
                item(
                    ConceptNameCodeSequence=concept(meaning),
                    MeasurementUnitsCodeSequence=concept(unit),
                    MeasurementValuesSequence=[item(FloatingPointValues=group.rewound(name))],
                )
                for name, (meaning, unit) in MEASUREMENTS.items()
            ],
        )
