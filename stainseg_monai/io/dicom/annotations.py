"""Write outlines and their measurements as Microscopy Bulk Simple Annotations."""

import tempfile
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import MicroscopyBulkSimpleAnnotationsStorage

from stainseg_monai.io.dicom.derivation import (
    NUCLEUS,
    OUTLINE_COLOUR,
    Derivation,
    concept,
    new_uid,
    plain_text,
)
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
    "id": (Code("id", _OWN_SCHEME, "Nucleus id"), codes.UCUM.NoUnits),
    "solidity": (Code("solidity", _OWN_SCHEME, "Solidity"), codes.UCUM.NoUnits),
    "circularity": (Code("circularity", _OWN_SCHEME, "Circularity"), codes.UCUM.NoUnits),
    "type_confidence": (Code("type_confidence", _OWN_SCHEME, "Type confidence"), codes.UCUM.NoUnits),
}
# DICOM's own context groups stop at "cell" and "nucleus", so the kind of cell is a modifier from the Cell Ontology.
_CELL_ONTOLOGY = "CL"
_CELL_TYPES = {
    "epithelial": Code("0000066", _CELL_ONTOLOGY, "epithelial cell"),
    "immune": Code("0000738", _CELL_ONTOLOGY, "leukocyte"),
    "stromal": Code("0000499", _CELL_ONTOLOGY, "stromal cell"),
}


class _Group:
    """Nuclei of one type. Each array of the annotation group waits in a nameless file."""

    def __init__(self, folder: Path, measures: Sequence[str]) -> None:
        self.count = self.vertices = 0
        self.measures = measures
        self.arrays: dict[str, IO[bytes]] = {
            name: tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            for name in ("coordinates", "starts", *measures)
        }

    def add(self, vertices: np.ndarray, starts: np.ndarray, table: Mapping[str, np.ndarray]) -> None:
        self.arrays["coordinates"].write(vertices.astype("<f4").tobytes())
        # Starts count values, not points, and from 1.
        self.arrays["starts"].write((2 * (starts + self.vertices) + 1).astype("<u4").tobytes())
        for name in self.measures:
            self.arrays[name].write(table[name].astype("<f4").tobytes())
        self.count, self.vertices = self.count + len(starts), self.vertices + len(vertices)

    def rewound(self, name: str) -> IO[bytes]:
        self.arrays[name].seek(0)
        return self.arrays[name]


class AnnotationWriter:
    """Writes a group for each type of nucleus, in which polygons stand in the order in which they are added.

    Args:
        path: the file to write.
        derivation: gives the header.
        type_colours: the model's types, each with its red, green and blue; empty for a model without types.
    """

    def __init__(self, path: Path, derivation: Derivation, type_colours: Mapping[str, Sequence[int]]) -> None:
        self._path, self._derivation, self._colours = path, derivation, type_colours
        self._measures = [name for name in MEASUREMENTS if type_colours or name != "type_confidence"]
        self._groups: dict[str, list[_Group]] = {name: [] for name in type_colours or [""]}
        self._count = 0

    def add(self, vertices: np.ndarray, ring_sizes: np.ndarray, table: Mapping[str, np.ndarray]) -> None:
        """V×2 level-0 coordinates, of open rings that run clockwise in the image, with a row of `table` for each."""
        if self._derivation.is_mirrored:  # the standard asks for clockwise as seen from above the slide
            ends = np.cumsum(ring_sizes)
            vertices = vertices[np.repeat(2 * ends - ring_sizes - 1, ring_sizes) - np.arange(len(vertices))]
        table = {**table, "id": self._count + 1 + np.arange(len(ring_sizes))}
        self._count += len(ring_sizes)
        for name, groups in self._groups.items():
            if not (is_own := table["type"] == name).any():
                continue
            sizes = ring_sizes[is_own]
            if not groups or groups[-1].vertices + sizes.sum() > MAX_GROUP_VERTICES:
                groups.append(_Group(self._path.parent, self._measures))
            own_rows = {measure: table[measure][is_own] for measure in self._measures}
            groups[-1].add(vertices[np.repeat(is_own, ring_sizes)], np.cumsum(sizes) - sizes, own_rows)

    def finish(self) -> None:
        """Without polygons there is no file, since the standard allows no empty one."""
        if not self._count:
            return
        groups = [(name, group) for name, of_type in self._groups.items() for group in of_type]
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
                    hd.coding_schemes.CodingSchemeIdentificationItem(
                        _OWN_SCHEME, name="stainseg measurements and types"
                    ),
                    hd.coding_schemes.CodingSchemeIdentificationItem(_CELL_ONTOLOGY, name="Cell Ontology"),
                ],
                AnnotationGroupSequence=[self._describe(n, *entry) for n, entry in enumerate(groups, start=1)],
            )
        )
        with dicom_file(self._path, header):
            pass

    def close(self) -> None:
        for group in chain(*self._groups.values()):
            for file in group.arrays.values():
                file.close()

    def _describe(self, number: int, type_name: str, group: _Group) -> Dataset:
        """highdicom's `AnnotationGroup` wants every polygon in memory, so the item is made here."""
        label = plain_text(type_name) or "Nuclei"
        colour = hd.color.CIELabColor.from_rgb(*self._colours[type_name]) if type_name else OUTLINE_COLOUR
        described = item(
            AnnotationGroupNumber=number,
            AnnotationGroupUID=new_uid(),
            AnnotationGroupLabel=label,
            AnnotationGroupGenerationType="AUTOMATIC",
            AnnotationGroupAlgorithmIdentificationSequence=self._derivation.algorithm,
            AnnotationPropertyCategoryCodeSequence=concept(NUCLEUS["category"]),
            AnnotationPropertyTypeCodeSequence=concept(NUCLEUS["type"]),
            AnnotationAppliesToAllOpticalPaths="YES",
            RecommendedDisplayCIELabValue=list(colour.value),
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
                if name in self._measures
            ],
        )
        if type_name:
            code = _CELL_TYPES.get(type_name) or Code(label, _OWN_SCHEME, label)
            described.AnnotationPropertyTypeModifierCodeSequence = concept(code)
        return described
