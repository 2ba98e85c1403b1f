"""What every result inherits from its source slide, and how it names the algorithm that made it."""

import re
from collections.abc import Mapping
from typing import Protocol

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import UID, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.version import __version__
from stainseg_monai.io.dicom.encoding import item
from stainseg_monai.io.dicom.series import MANUFACTURER, origin_mm, pixel_measures

DICOM_FORMAT = 1
NUCLEUS = {"category": codes.SCT.AnatomicalStructure, "type": codes.SCT.Nucleus}
OUTLINE_COLOUR = hd.color.CIELabColor(80.0, -70.0, 60.0)  # green, which H&E has none of
_UPRIGHT = (0, -1, 0, -1, 0, 0)
_NOMINAL_THICKNESS_MM = 0.001


def new_uid() -> UID:
    """A UID made from a random UUID, which needs no registered root."""
    return generate_uid(prefix=None)


def decimals(*values: float) -> list[str]:
    return [format_number_as_ds(round(float(value), 12)) for value in values]


def concept(code: Code) -> list[Dataset]:
    return [hd.sr.CodedConcept.from_code(code)]


def plain_text(text: str) -> str:
    """Reduce text to ASCII, without the characters that separate DICOM values or our parameters."""
    return re.sub(r"[^ -~]|[\\,=]", "_", text)[:64]


class SourceSlide(Protocol):
    """What results need to know of a `DicomSlide`."""

    header: Dataset
    parts: list[Dataset]
    bounds: Box
    spacing_mm: tuple[float, float] | None


class Derivation:
    """The headers of results. They take the source's spacing, so that viewers overlay them even if it is wrong."""

    def __init__(self, slide: SourceSlide, pixel_size: PixelSize, model: str, settings: Mapping[str, str]) -> None:
        self.source, self.bounds, self._parts = slide.header, slide.bounds, slide.parts
        self._spacing_mm = np.array(slide.spacing_mm or np.divide(pixel_size, 1000))
        orientation = self.source.get("ImageOrientationSlide")
        self._orientation = np.array(orientation if np.size(orientation) == 6 else _UPRIGHT, float).reshape(2, 3)
        self.thickness_mm = float(pixel_measures(self.source).get("SliceThickness") or _NOMINAL_THICKNESS_MM)
        parameters = {"format": str(DICOM_FORMAT), **{key: plain_text(value) for key, value in settings.items()}}
        self.algorithm = hd.AlgorithmIdentificationSequence(
            plain_text(f"stainseg {model}"), codes.DCM.ArtificialIntelligence, __version__, MANUFACTURER, parameters
        )

    @property
    def is_mirrored(self) -> bool:
        """Whether the image shows the slide as seen from below."""
        return bool(np.cross(*self._orientation)[2] > 0)

    def on_glass_mm(self, x: float | np.ndarray, y: float | np.ndarray) -> np.ndarray:
        """X and Y on the slide of each point that lies (x, y) level-0 pixels from the first one's centre."""
        return origin_mm(self.source) + (np.stack([x, y], axis=-1) * self._spacing_mm) @ self._orientation[:, :2]

    def extent_mm(self) -> list[float]:
        return np.multiply(self.bounds[2:], self._spacing_mm).tolist()

    def source_reference(self) -> Dataset:
        """A reference to the finest level. A concatenation is referred to as the whole that it was cut from."""
        uid = self.source.get("SOPInstanceUIDOfConcatenationSource", self.source.SOPInstanceUID)
        return item(ReferencedSOPClassUID=self.source.SOPClassUID, ReferencedSOPInstanceUID=uid)

    def header(
        self, sop_class: UID, modality: str, series: tuple[UID, int, str], syntax: UID = ExplicitVRLittleEndian
    ) -> Dataset:
        """Start the header of a new instance. `series` is the UID, number and description of its series."""
        source, (series_uid, series_number, description) = self.source, series
        header = hd.SOPClass(
            study_instance_uid=source.StudyInstanceUID,
            series_instance_uid=series_uid,
            series_number=series_number,
            series_description=description,
            sop_instance_uid=new_uid(),
            sop_class_uid=sop_class,
            instance_number=1,
            modality=modality,
            transfer_syntax_uid=syntax,
            manufacturer=MANUFACTURER,
            manufacturer_model_name=self.algorithm.name,
            software_versions=__version__,
            device_serial_number="none",
            content_qualification="RESEARCH",
        )
        # Copied as they stand: highdicom's own arguments would refuse the malformed dates and names of real archives.
        if "SpecificCharacterSet" in source:
            header.SpecificCharacterSet = source.SpecificCharacterSet
        header.copy_patient_and_study_information(source)
        header.copy_specimen_information(source)
        header.FrameOfReferenceUID = source.get("FrameOfReferenceUID") or generate_uid(
            entropy_srcs=[source.SeriesInstanceUID]
        )
        header.PositionReferenceIndicator = source.get("PositionReferenceIndicator") or "SLIDE_CORNER"
        uids = dict.fromkeys(
            [self.source_reference().ReferencedSOPInstanceUID, *(p.SOPInstanceUID for p in self._parts)]
        )
        instances = [item(ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=uid) for uid in uids]
        header.ReferencedSeriesSequence = [
            item(SeriesInstanceUID=source.SeriesInstanceUID, ReferencedInstanceSequence=instances)
        ]
        return header

    def tiled_image(self, level: Box, tile: int, derived_by: Code, scale: int = 1) -> Dataset:
        """The attributes that place an image on the slide, each of its pixels `scale` of the source's wide."""
        x, y = decimals(*self.on_glass_mm(*[(scale - 1) / 2] * 2))
        origin = item(XOffsetInSlideCoordinateSystem=x, YOffsetInSlideCoordinateSystem=y)
        reference = self.source_reference()
        reference.PurposeOfReferenceCodeSequence = concept(codes.DCM.SourceImageForImageProcessingOperation)
        reference.SpatialLocationsPreserved = "YES" if scale == 1 else "NO"
        measures = item(
            PixelSpacing=decimals(*self._spacing_mm[::-1] * scale), SliceThickness=decimals(self.thickness_mm)
        )
        derivation = item(DerivationCodeSequence=concept(derived_by), SourceImageSequence=[reference])
        image = item(
            Rows=tile,
            Columns=tile,
            PixelRepresentation=0,
            TotalPixelMatrixColumns=level.width,
            TotalPixelMatrixRows=level.height,
            TotalPixelMatrixFocalPlanes=1,
            TotalPixelMatrixOriginSequence=[origin],
            ImageOrientationSlide=decimals(*self._orientation.ravel()),
            DimensionOrganizationSequence=[item(DimensionOrganizationUID=new_uid())],
            SharedFunctionalGroupsSequence=[
                item(PixelMeasuresSequence=[measures], DerivationImageSequence=[derivation])
            ],
            LossyImageCompression="00",
        )
        # The standard wants an image that derives from a lossy one to say so.
        if self.source.get("LossyImageCompression") == "01":
            image.update(self.source[0x00282110:0x00282115])
        return image
