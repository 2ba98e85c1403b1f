"""Make DICOM slides as scanners do, with none of the product's code, and read results back."""

import warnings
from copy import deepcopy

import highdicom as hd
import imagecodecs
import numpy as np
import pydicom
from PIL import ImageCms
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, encapsulate_extended

IDENTIFIERS = {
    "PatientName": "Müller-Secret^Zoë",
    "PatientID": "MRN-7788991",
    "PatientBirthDate": "19410228",
    "AccessionNumber": "ACC-5544332",
    "ContainerIdentifier": "GLASS-9911",
    "SeriesDescription": "Biopsy of Mrs Secret",
}
SECRETS = ["Secret", "7788991", "19410228", "1941-02-28", "5544332", "GLASS-9911"]
STUDY = "2.25.1000"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ENCODINGS = {
    "plain": (uid.ExplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
    "implicit": (uid.ImplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
    "jpeg": (uid.JPEGBaseline8Bit, "YBR_FULL_422", lambda tile: imagecodecs.jpeg8_encode(tile, 95, subsampling="422")),
    "jpeg2000": (uid.JPEG2000Lossless, "YBR_RCT", lambda tile: imagecodecs.jpeg2k_encode(tile, 0, codecformat="j2k")),
}


def dataset(**values):
    made = Dataset()
    with warnings.catch_warnings(action="ignore"):  # some tests ask for malformed values
        made.update(values)
    return made


def code(value, scheme, meaning):
    return [dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def optical_path(lighting="111744"):
    return dataset(
        OpticalPathIdentifier="1",
        IlluminationTypeCodeSequence=code(lighting, "DCM", "Illumination"),
        IlluminationColorCodeSequence=code("414298005", "SCT", "Full Spectrum"),
        ObjectiveLensPower=40,
        ICCProfile=PROFILE,
    )


def header(shape, mpp, tile, series, encoding="plain"):
    """Of one level, with every tile stored. `mpp` is a number, or (x, y)."""
    (height, width), (mpp_x, mpp_y) = shape[:2], np.broadcast_to(mpp, 2)
    kind = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    measures = dataset(PixelSpacing=[f"{mpp_y / 1000:.9f}", f"{mpp_x / 1000:.9f}"], SliceThickness="0.004")
    specimen = dataset(
        SpecimenIdentifier="Biopsie à Secret",
        SpecimenUID=f"{series}.2",
        IssuerOfTheSpecimenIdentifierSequence=[],
        SpecimenPreparationSequence=[],
    )
    level = dataset(
        SpecificCharacterSet="ISO_IR 100",
        **IDENTIFIERS,
        **dict.fromkeys(["PatientSex", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"], ""),
        **dict.fromkeys(["Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "SoftwareVersions"], "Test"),
        **dict.fromkeys(["BurnedInAnnotation", "SpecimenLabelInImage", "ExtendedDepthOfField"], "NO"),
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=STUDY,
        SeriesInstanceUID=series,
        FrameOfReferenceUID=f"{series}.1",
        PositionReferenceIndicator="SLIDE_CORNER",
        Modality="SM",
        SeriesNumber=3,
        InstanceNumber=1,
        ImageType=kind,
        ContentDate="20240102",
        ContentTime="030405",
        AcquisitionDateTime="20240102030405",
        AcquisitionContextSequence=[],
        IssuerOfTheContainerIdentifierSequence=[],
        ContainerTypeCodeSequence=[],
        SpecimenDescriptionSequence=[specimen],
        VolumetricProperties="VOLUME",
        FocusMethod="AUTO",
        ImagedVolumeWidth=width * mpp_x / 1000,
        ImagedVolumeHeight=height * mpp_y / 1000,
        ImagedVolumeDepth=4,
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=1,
        TotalPixelMatrixOriginSequence=[dataset(XOffsetInSlideCoordinateSystem=21, YOffsetInSlideCoordinateSystem=43)],
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        DimensionOrganizationType="TILED_FULL",
        DimensionOrganizationSequence=[dataset(DimensionOrganizationUID=f"{series}.3")],
        NumberOfOpticalPaths=1,
        OpticalPathSequence=[optical_path()],
        SharedFunctionalGroupsSequence=[
            dataset(
                PixelMeasuresSequence=[measures], WholeSlideMicroscopyImageFrameTypeSequence=[dataset(FrameType=kind)]
            )
        ],
        Rows=tile,
        Columns=tile,
        SamplesPerPixel=3,
        PhotometricInterpretation=ENCODINGS[encoding][1],
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        LossyImageCompression="00",
    )
    if encoding == "jpeg":
        level.update(
            dataset(LossyImageCompression="01", LossyImageCompressionRatio=7, LossyImageCompressionMethod="ISO_10918_1")
        )
    level.file_meta = pydicom.FileMetaDataset()
    level.file_meta.TransferSyntaxUID = ENCODINGS[encoding][0]
    return level


def cut(rgb, tile, encoding="plain"):
    """Encoded tiles, by the (x, y) of their corners, row by row."""
    padded = np.pad(rgb, [(0, -rgb.shape[0] % tile), (0, -rgb.shape[1] % tile), (0, 0)])
    return {
        (x, y): bytes(ENCODINGS[encoding][2](np.ascontiguousarray(padded[y : y + tile, x : x + tile])))
        for y in range(0, len(padded), tile)
        for x in range(0, padded.shape[1], tile)
    }


def save(path, level, frames, offsets="basic", **changes):
    level = deepcopy(level)
    level.NumberOfFrames = len(frames)
    if not level.file_meta.TransferSyntaxUID.is_compressed:
        level.add_new("PixelData", "OB", b"".join(frames))
    elif offsets == "extended":
        level.PixelData, level.ExtendedOffsetTable, level.ExtendedOffsetTableLengths = encapsulate_extended(frames)
    else:
        level.PixelData = encapsulate(frames, 3 if offsets == "fragmented" else 1, has_bot=offsets != "none")
    level.update(dataset(**changes))
    path.parent.mkdir(parents=True, exist_ok=True)
    level.save_as(path, enforce_file_format=True)
    return path


def placed(corners, z=0):
    """The changes that make a level sparse, with frames at these corners."""
    places = [
        dataset(
            ColumnPositionInTotalImagePixelMatrix=x + 1,
            RowPositionInTotalImagePixelMatrix=y + 1,
            XOffsetInSlideCoordinateSystem=0,
            YOffsetInSlideCoordinateSystem=0,
            ZOffsetInSlideCoordinateSystem=z,
        )
        for x, y in corners
    ]
    return {
        "SOPInstanceUID": uid.generate_uid(),
        "DimensionOrganizationType": "TILED_SPARSE",
        "PerFrameFunctionalGroupsSequence": [dataset(PlanePositionSlideSequence=[place]) for place in places],
    }


def write_series(folder, rgb, mpp=0.25, tile=128, encoding="plain", series=None, **changes):
    """A pyramid of two levels and a label, as base.dcm, coarse.dcm and label.dcm. Returns the first."""
    series = series or uid.generate_uid(prefix=None)
    label = {"ImageType": ["ORIGINAL", "PRIMARY", "LABEL", "NONE"], "BurnedInAnnotation": "YES"}
    for name, pixels, scale, own in [
        ("label", np.zeros((8, 8, 3), np.uint8), 100, label),
        ("coarse", rgb[::4, ::4], 4, {}),
        ("base", rgb, 1, {}),
    ]:
        level = header(pixels.shape, np.multiply(mpp, scale), tile, series, encoding)
        path = save(folder / f"{name}.dcm", level, list(cut(pixels, tile, encoding).values()), **own, **changes)
    return path


def read_outlines(path):
    """Every polygon, and the measurements by their meaning, in the order of the ids."""
    groups = hd.ann.annread(path).get_annotation_groups()
    rings = [ring for group in groups for ring in group.get_graphic_data("2D")]
    measured = [group.get_measurements() for group in groups]
    values = np.concatenate([columns for _, columns, _ in measured])
    columns = {name.meaning: column for name, column in zip(measured[0][0], values.T, strict=True)}
    order = np.argsort(columns["Nucleus id"])
    return [rings[index] for index in order], {meaning: column[order] for meaning, column in columns.items()}


def read_mask(path):
    return hd.seg.segread(path).get_total_pixel_matrix(combine_segments=True) > 0
