"""Sort DICOM files into series, and tell which of those are brightfield slides."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pydicom.uid import UID, VLWholeSlideMicroscopyImageStorage

from stainseg_monai.core.errors import StainsegError

MANUFACTURER = "stainseg"
_PER_FRAME = Tag("PerFrameFunctionalGroupsSequence")
_BRIGHTFIELD_CODES = {"111741", "111744"}  # transmission and brightfield, of the illumination methods in CID 8123


class UnsuitableSeries(StainsegError):
    """Nothing is wrong with the series, but it is no slide to find nuclei in."""


class Instance(NamedTuple):
    """The few attributes of a file's header that place it in its series."""

    path: Path
    uid: str
    series_uid: str
    series_number: int | None
    sop_class: UID
    slide: tuple[str, str]  # the study and the glass slide
    size: tuple[int, int] | None  # None unless it is a level of a slide's pyramid
    spacing_mm: float | None
    is_brightfield: bool
    is_ours: bool


def read_header(path: Path) -> Dataset:
    """Read the attributes that come before the list of frames, which grows with the slide."""
    with path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, vr, length: tag >= _PER_FRAME)


def first_item(dataset: Dataset, keyword: str) -> Dataset:
    """A sequence's first item, or an empty one, since even a required sequence can be absent."""
    return (dataset.get(keyword) or [Dataset()])[0]


def pixel_measures(header: Dataset) -> Dataset:
    return first_item(first_item(header, "SharedFunctionalGroupsSequence"), "PixelMeasuresSequence")


def origin_mm(header: Dataset) -> tuple[float, float]:
    """Where the first pixel's centre lies on the glass."""
    origin = first_item(header, "TotalPixelMatrixOriginSequence")
    x, y = (float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0) for axis in "XY")
    return x, y


def several_regions(name: str) -> StainsegError:
    return StainsegError(f"{name}: holds several scanned regions; export each as a series of its own")


def read_instance(path: Path) -> Instance | None:
    """Read a file's place in its series, or None if the header is damaged."""
    status = path.stat()
    return _read_instance(path, status.st_size, status.st_mtime_ns)


@lru_cache(2**15)  # opening a slide looks at every file in its folder
def _read_instance(path: Path, *_version: int) -> Instance | None:
    try:
        header = read_header(path)
        is_level = header.SOPClassUID == VLWholeSlideMicroscopyImageStorage and header.ImageType[2] == "VOLUME"
        number = header.get("SeriesNumber")
        return Instance(
            path=path,
            uid=str(header.SOPInstanceUID),
            series_uid=str(header.SeriesInstanceUID),
            series_number=int(number) if isinstance(number, int) else None,
            sop_class=header.SOPClassUID,
            slide=(str(header.StudyInstanceUID), str(header.get("ContainerIdentifier", ""))),
            size=(int(header.TotalPixelMatrixColumns), int(header.TotalPixelMatrixRows)) if is_level else None,
            spacing_mm=float(spacing[0]) if (spacing := pixel_measures(header).get("PixelSpacing")) else None,
            is_brightfield=is_level and _is_brightfield(header),
            is_ours=header.get("Manufacturer") == MANUFACTURER,
        )
    except Exception:  # pydicom has no one error for a damaged file
        return None


def _is_brightfield(header: Dataset) -> bool:
    lighting = {
        code.get("CodeValue")
        for path in header.get("OpticalPathSequence", [])
        for code in path.get("IlluminationTypeCodeSequence", [])
        if code.get("CodingSchemeDesignator") == "DCM"
    }
    return header.SamplesPerPixel == 3 and lighting <= _BRIGHTFIELD_CODES


@dataclass(frozen=True)
class Series:
    instances: tuple[Instance, ...]

    @classmethod
    def gather(cls, instances: Iterable[Instance]) -> list["Series"]:
        """Group files by series. A second copy of an instance is passed over."""
        found: dict[str, dict[str, Instance]] = defaultdict(dict)
        for instance in instances:
            found[instance.series_uid].setdefault(instance.uid, instance)
        return [cls(tuple(members.values())) for members in found.values()]

    @classmethod
    def of_file(cls, path: Path, neighbours: Iterable[Path]) -> "Series":
        """The file, and those of its neighbours that belong to its series."""
        if (own := read_instance(path)) is None:
            raise StainsegError(f"{path}: the DICOM header is damaged or incomplete; copy the file again")
        return cls.gather([own, *filter(None, map(read_instance, neighbours))])[0]

    @property
    def uid(self) -> str:
        """The series' UID, safe in a log or a folder's name: a malformed one is replaced by its hash."""
        uid = self.instances[0].series_uid
        is_well_formed = len(uid) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)+", uid)
        return uid if is_well_formed else hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:32]

    @property
    def name(self) -> str:
        """A name made of numbers alone, since descriptions and file names can identify a patient."""
        number = self.instances[0].series_number
        return f"series {self.uid}" + ("" if number is None else f" (number {number})")

    @property
    def is_ours(self) -> bool:
        return all(instance.is_ours for instance in self.instances)

    def levels(self, name: str) -> list[list[Instance]]:
        """The files of each level of the brightfield pyramid, finest first."""
        stored = [instance for instance in self.instances if instance.size]
        if not stored:
            sop_class = self.instances[0].sop_class
            kind = sop_class.name if sop_class.keyword else "an unknown kind of object"
            if sop_class == VLWholeSlideMicroscopyImageStorage:
                kind = "only a label, overview or thumbnail"
            raise UnsuitableSeries(f"{name}: not a whole slide, but {kind}; give the series with the slide's pyramid")
        if not (levels := [instance for instance in stored if instance.is_brightfield]):
            raise UnsuitableSeries(f"{name}: greyscale, fluorescence or otherwise not brightfield; give a scan of H&E")
        if len({instance.slide for instance in levels}) > 1:
            raise StainsegError(f"{name}: several slides share this series' UID; export each as a series of its own")
        sizes = sorted({instance.size for instance in levels if instance.size}, reverse=True)
        by_size = [[instance for instance in levels if instance.size == size] for size in sizes]
        # A smaller image with pixels no larger is another piece of the glass, and no level of this pyramid.
        finest, *others = (files[0].spacing_mm for files in by_size)
        if finest and any(spacing and spacing < 1.1 * finest for spacing in others):
            raise several_regions(name)
        return by_size
