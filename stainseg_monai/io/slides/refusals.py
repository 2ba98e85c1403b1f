"""Slide files that cannot be read, each with its cause and remedy.

Some are valid pictures as well, of the whole glass slide with its label, so they are recognized before any is decoded.
"""

from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.slides.scenes import is_photo_beside_slide, only_photos
from stainseg_monai.io.slides.slide import damaged

_READ_BY_BIO_FORMATS = {".vsi": "Olympus VSI", ".nd2": "Nikon ND2", ".lif": "Leica LIF"}
_READ_BY_THEIR_MAKERS = {
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".kfb": "KFBio",
    ".sdpc": "Sqray SDPC",
    ".tmap": "UNIC TMAP",
    ".mdsx": "Motic MDSX",
}
_READ_HERE = ".tif .tiff .btf .qptiff .svs .ndpi .vms .vmu .scn .mrxs .svslide .bif .czi .avs .dcm"
SLIDE_SUFFIXES = frozenset({*_READ_HERE.split(), *_READ_BY_BIO_FORMATS, *_READ_BY_THEIR_MAKERS})


def check_holds_scan(path: Path, vendor: str | None) -> None:
    """`vendor` is the format that OpenSlide takes the file for."""
    suffix = path.suffix.lower()
    if path.stat().st_size == 0:
        raise StainsegError(f"{path}: the file is empty; copy it again")
    if suffix in _READ_BY_BIO_FORMATS:
        raise needs_converting(path, f"the {_READ_BY_BIO_FORMATS[suffix]} format is not read")
    if suffix in _READ_BY_THEIR_MAKERS:
        raise StainsegError(
            f"{path}: the {_READ_BY_THEIR_MAKERS[suffix]} format is not read; "
            "export the slide as TIFF, SVS or DICOM with the scanner's software"
        )
    if suffix == ".mrxs" and vendor is None:
        raise StainsegError(
            f"{path}: a MIRAX slide keeps its scan in the folder {path.with_suffix('')}, which is missing or has no "
            "Slidedat.ini; copy that folder beside the file, and keep the suffix .mrxs in lower case"
        )
    if vendor is None and is_photo_beside_slide(path, SLIDE_SUFFIXES):
        raise only_photos(str(path))


def needs_converting(path: Path, cause: str) -> StainsegError:
    return StainsegError(
        f"{path}: {cause}; convert it to OME-TIFF with QuPath, or with Bio-Formats: "
        f"`bfconvert -noflat -bigtiff -compression JPEG SLIDE{path.suffix} SLIDE.ome.tif`"
    )


def unopenable(path: Path, error: Exception) -> StainsegError:
    """For a file that OpenSlide or Pillow gave up on."""
    if "Bad direction attribute" in str(error):
        return needs_converting(
            path, "OpenSlide cannot stitch a Ventana BIF whose tiles join LEFT or DOWN, as those of the DP 200 do"
        )
    if isinstance(error, OSError):
        return StainsegError(
            f"{path}: cannot be read as an image, as its header is damaged or of an unknown format; "
            "copy it again, or give a PNG, JPEG, TIFF or slide file"
        )
    return damaged(str(path), f"OpenSlide says: {error}")
