"""Write normalized pixels as a derived whole-slide series, a file for each level."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian, JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.codecs import encode_jpeg
from stainseg_monai.io.dicom.derivation import Derivation, concept, decimals, new_uid
from stainseg_monai.io.dicom.encoding import FRAGMENT_HEAD_BYTES, MAX_VALUE_BYTES, dicom_file, item
from stainseg_monai.io.dicom.series import first_item
from stainseg_monai.io.icc import srgb_profile
from stainseg_monai.io.pyramid_tiles import FACTOR, TILE, PyramidEncoder, TilePyramid

_FRAME_BYTES = TILE * TILE * 3


def dicom_encoder(bounds: Box, lossy: bool) -> PyramidEncoder:
    """Makes the pieces for a `DicomPyramidWriter`."""
    return PyramidEncoder(bounds, True, _jpeg_fragment if lossy else np.ndarray.tobytes)


def _jpeg_fragment(pixels: np.ndarray) -> bytes:
    encoded = encode_jpeg(pixels)
    return encoded + bytes(len(encoded) % 2)


class DicomPyramidWriter(TilePyramid):
    """Writes each level to the next of `paths`, finest first. Paths beyond the last level stay unused.

    A file must hold its frames in order, so they wait in a temporary file beside it.
    """

    def __init__(self, paths: Sequence[Path], derivation: Derivation, lossy: bool) -> None:
        spool = tempfile.TemporaryFile(dir=paths[0].parent)  # noqa: SIM115
        super().__init__(dicom_encoder(derivation.bounds, lossy), spool)
        self._paths, self._derivation, self._lossy = paths, derivation, lossy
        self._series, self._pyramid_uid = (new_uid(), 9003, "stainseg normalized stain"), new_uid()
        # Slim joins all images of one glass slide and acquisition into one pyramid, and then shows none of them.
        self._acquisition_uid = new_uid()

    def _complete_files(self) -> None:
        for level, places in enumerate(self._places):
            lengths = places[..., 1].ravel()
            header = self._header(level, lengths)
            offsets = np.cumsum(lengths + FRAGMENT_HEAD_BYTES) - lengths - FRAGMENT_HEAD_BYTES
            offset_table = offsets.astype("<u4").tobytes()
            if offsets[-1] > MAX_VALUE_BYTES:
                header.ExtendedOffsetTable, offset_table = offsets.astype("<u8").tobytes(), b""
                header.ExtendedOffsetTableLengths = lengths.astype("<u8").tobytes()
            with dicom_file(self._paths[level], header) as stream:
                if self._lossy:
                    stream.compressed_pixels(offset_table, self._spooled(level))
                else:
                    stream.plain_pixels(self._spooled(level), int(lengths.sum()))

    def _spooled(self, level: int) -> Iterator[bytes]:
        for start, length in self._places[level].reshape(-1, 2).tolist():
            self._file.seek(start)
            yield self._file.read(length)

    def _header(self, level: int, lengths: np.ndarray) -> Dataset:
        derivation, source, algorithm = self._derivation, self._derivation.source, self._derivation.algorithm[0]
        syntax = JPEGBaseline8Bit if self._lossy else ExplicitVRLittleEndian
        header = derivation.header(VLWholeSlideMicroscopyImageStorage, "SM", self._series, syntax)
        header.update(
            derivation.tiled_image(self.encoder.levels[level], TILE, codes.DCM.ImageProcessing, FACTOR**level)
        )
        image_type = ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED" if level else "NONE"]
        shared = header.SharedFunctionalGroupsSequence[0]
        shared.WholeSlideMicroscopyImageFrameTypeSequence = [item(FrameType=image_type)]
        shared.OpticalPathIdentificationSequence = [item(OpticalPathIdentifier="1")]
        width_mm, height_mm = derivation.extent_mm()
        header.update(
            item(
                ImageType=image_type,
                InstanceNumber=level + 1,
                PyramidUID=self._pyramid_uid,
                AcquisitionUID=self._acquisition_uid,
                DerivationDescription=f"Stain normalized by {algorithm.AlgorithmName} {algorithm.AlgorithmVersion}, "
                f"for research: {algorithm.AlgorithmParameters}",
                AcquisitionDateTime=source.get("AcquisitionDateTime") or f"{header.ContentDate}{header.ContentTime}",
                AcquisitionContextSequence=[],
                VolumetricProperties="VOLUME",
                ImagedVolumeWidth=width_mm,
                ImagedVolumeHeight=height_mm,
                ImagedVolumeDepth=derivation.thickness_mm * 1000,
                BurnedInAnnotation=source.get("BurnedInAnnotation") or "NO",
                SpecimenLabelInImage=source.get("SpecimenLabelInImage") or "NO",
                FocusMethod=source.get("FocusMethod") or "AUTO",
                ExtendedDepthOfField="NO",
                SamplesPerPixel=3,
                PhotometricInterpretation="YBR_FULL_422" if self._lossy else "RGB",
                PlanarConfiguration=0,
                BitsAllocated=8,
                BitsStored=8,
                HighBit=7,
                NumberOfFrames=len(lengths),
                DimensionOrganizationType="TILED_FULL",
                NumberOfOpticalPaths=1,
                OpticalPathSequence=[_optical_path(source)],
            )
        )
        if source.get("ExtendedDepthOfField") == "YES":
            header.update(source[0x00480012:0x00480015])  # with the planes that it was merged from
        if self._lossy:
            _add_lossy_step(header, ratio=_FRAME_BYTES / lengths.mean())
        return header


def _optical_path(source: Dataset) -> Dataset:
    path = item(
        OpticalPathIdentifier="1",
        IlluminationTypeCodeSequence=concept(codes.DCM.BrightfieldIllumination),
        IlluminationColorCodeSequence=concept(codes.SCT.FullSpectrum),
        ICCProfile=_input_profile(),
        ColorSpace="SRGB",
    )
    lenses = first_item(source, "OpticalPathSequence")[0x00480111:0x00480114]
    path.update(lenses)  # viewers name the magnification by them
    return path


def _input_profile() -> bytes:
    """sRGB, as a profile of the input class, which is the one that the standard allows."""
    profile = srgb_profile()
    return profile[:12] + b"scnr" + profile[16:]


def _add_lossy_step(header: Dataset, ratio: float) -> None:
    header.add_new("LossyImageCompression", "CS", "01")
    for keyword, vr, step in (("Ratio", "DS", decimals(round(ratio, 2))[0]), ("Method", "CS", "ISO_10918_1")):
        earlier = header.get(f"LossyImageCompression{keyword}") or []
        # A new element, as the old one is the source's own.
        header.add_new(
            f"LossyImageCompression{keyword}",
            vr,
            [*(earlier if isinstance(earlier, list | MultiValue) else [earlier]), step],
        )
