"""Recognize DICOM files and the series that they belong to, with or without the `dicom` extra."""

from importlib.util import find_spec
from pathlib import Path

import openslide

from stainseg_monai.core.errors import StainsegError

HAS_EXTRA = all(map(find_spec, ("highdicom", "wsidicom")))


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM by its content, as archives export under any name. DICOMDIR is only an index."""
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def dicom_files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if not file.name.startswith(".") and is_dicom(file))


def only_series_in(folder: Path) -> Path:
    """Return a file of the folder's DICOM series, and refuse a folder with none or several."""
    files = dicom_files_in(folder)
    if len({series_uid(file) for file in files}) != 1:
        raise StainsegError(f"{folder}: is a folder, and not that of one DICOM series; name a file in it")
    return files[0]


def series_uid(path: Path) -> str | None:
    """The UID of a file's series, or None if the file is not DICOM or is too damaged to tell."""
    if not is_dicom(path):
        return None
    if HAS_EXTRA:
        from stainseg_monai.io.dicom.series import read_instance

        return (instance := read_instance(path)) and instance.series_uid
    try:
        with openslide.OpenSlide(path) as slide:
            return slide.properties.get("dicom.SeriesInstanceUID")
    except openslide.OpenSlideError:
        return None
