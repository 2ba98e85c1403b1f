"""The images on offer: the user's own, which are only ever read, and those that clients upload."""

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from stainseg_monai.apps.label.as_stored import as_stored
from stainseg_monai.apps.label.refusals import Conflict, NotFound
from stainseg_monai.core.atomic import whole_file, write_bytes
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.folders import files_in
from stainseg_monai.io.listing import file_stem, list_images
from stainseg_monai.io.slides.opening import IMAGE_SUFFIXES, open_slide
from stainseg_monai.io.slides.slide import Slide

UPLOAD_FORMAT = 1
OPEN_SLIDES = 4
_PATCH_NAME = re.compile(r"(.+)-patch-(-?\d+)_(-?\d+)_\d+_\d+")  # QuPath's name for a part of a slide
_MAX_NAME_BYTES = 200


@contextmanager
def known_as(name: str, path: Path) -> Iterator[None]:
    """Errors speak of an upload by the client's name for it, not of the scratch file that holds it."""
    try:
        yield
    except StainsegError as error:
        raise type(error)(str(error).replace(str(path), name)) from error


@dataclass(frozen=True)
class Study:
    """An open image. Clients count pixels from the corner of `scanned`, as QuPath crops a slide to it."""

    name: str
    path: Path
    slide: Slide
    scanned: Box

    @classmethod
    def of(cls, name: str, path: Path, slide: Slide) -> "Study":
        return cls(name, path, slide, slide.scanned)

    @property
    def bounds(self) -> Box:
        """In the clients' coordinates."""
        return Box(0, 0, self.scanned.width, self.scanned.height)

    def on_slide(self, box: Box) -> Box:
        return moved(box, self.scanned.left, self.scanned.top)


def moved(box: Box, x: int, y: int) -> Box:
    return Box(box.left + x, box.top + y, box.right + x, box.bottom + y)


@lru_cache(OPEN_SLIDES)
def _open_study(name: str, path: Path, modified_ns: int) -> Study:
    return Study.of(name, path, as_stored(open_slide(path)))


def source_name(name: str) -> str:
    """The name of the slide that a patch was cut from; for any other image, its own."""
    return match[1] if (match := _PATCH_NAME.fullmatch(name)) else name


def corner_on_source(name: str) -> tuple[int, int]:
    return (int(match[2]), int(match[3])) if (match := _PATCH_NAME.fullmatch(name)) else (0, 0)


class Studies:
    """An image's name is its file's without the suffix, as in QuPath. `mpp` is for images that record none."""

    def __init__(self, folder: Path, uploads: Path, mpp: float | None = None) -> None:
        self.folder, self._uploads, self._mpp = folder, uploads, mpp
        uploads.mkdir(parents=True, exist_ok=True)

    def names(self) -> list[str]:
        return sorted(_files_by_name(self.folder).keys() | _files_by_name(self._uploads).keys())

    def own_slides(self) -> list[str]:
        """The names of the images in the studies folder, with one name for all files of a DICOM series."""
        names, dicom = set(), []
        for name, files in _files_by_name(self.folder).items():
            if files[0].suffix.lower() == ".dcm":
                dicom += files
            else:
                names.add(name)
        return sorted(names | {file_stem(series.image) for series in list_images(dicom)})

    def path(self, name: str) -> Path:
        if not (files := _named(self.folder, name) or _named(self._uploads, name)):
            raise NotFound(f"{name}: the server has no such image; put it in the studies folder, or upload it")
        if len(files) > 1:
            raise Conflict(f"{files[0].name} and {files[1].name} share a name, so QuPath confuses them; rename one")
        return files[0]

    def open(self, name: str) -> Study:
        path = self.path(name)
        return _open_study(name, path, path.stat().st_mtime_ns)

    def source(self, study: Study) -> Study | None:
        """The slide that a patch was cut from, if it is here."""
        name = source_name(study.name)
        return self.open(name) if name != study.name and name in self.names() else None

    def pixel_size(self, study: Study, mpp: float | None = None) -> PixelSize:
        """The `mpp` sent now or with the upload, else the file's, else that of a patch's slide, else the server's."""
        if mpp is None and study.path.parent == self._uploads and self._note(study.name).exists():
            mpp = json.loads(self._note(study.name).read_bytes())["mpp"]
        recorded = study.slide.recorded_size
        if mpp is not None or (recorded and recorded.plausible):
            return study.slide.pixel_size(mpp)
        if source := self.source(study):
            return self.pixel_size(source)
        if self._mpp is None:
            raise StainsegError(
                f'{study.name}: records no usable pixel size; send "mpp" among the params, or start the server with '
                "--mpp (about 0.25 at 40×, 0.5 at 20×)"
            )
        return PixelSize.stated(self._mpp)

    def add(self, name: str, file: Path, mpp: float | None = None) -> None:
        """Keep an upload. It replaces an earlier upload of that name, and never one of the user's own images."""
        if (
            not re.fullmatch(r'[^./\\:*?"<>|\0-\x1f][^/\\:*?"<>|\0-\x1f]*', name)
            or len(name.encode()) > _MAX_NAME_BYTES
        ):
            raise StainsegError(f"{name!r} cannot name an image; give a short file name, without a folder")
        with known_as(name, file):
            open_slide(file).close()
        target = self._uploads / f"{name}{file.suffix.lower()}"
        if target.suffix not in IMAGE_SUFFIXES or file_stem(target) != name:
            raise StainsegError(f"{target.name}: not an image's file name; end it in just .png, .jpg, .tif or the like")
        if own := _named(self.folder, name):
            if not filecmp.cmp(own[0], file, shallow=False):
                raise Conflict(f"{name}: the studies folder has another image of this name; choose a new name")
            return
        note = {"format": UPLOAD_FORMAT, "mpp": None if mpp is None else PixelSize.stated(mpp).x}
        with whole_file(target) as scratch:
            shutil.copyfile(file, scratch)
            write_bytes(self._note(name), json.dumps(note).encode())
        for earlier in set(_named(self._uploads, name)) - {target}:
            earlier.unlink()

    def remove(self, name: str) -> None:
        if (path := self.path(name)).parent != self._uploads:
            raise Conflict(f"{name}: the server deletes only uploads; take the file out of the studies folder yourself")
        path.unlink()
        self._note(name).unlink(missing_ok=True)

    def _note(self, name: str) -> Path:
        return self._uploads / f"{name}.json"


def _named(folder: Path, name: str) -> list[Path]:
    return _files_by_name(folder).get(name, [])


def _files_by_name(folder: Path) -> dict[str, list[Path]]:
    """A folder of many tiles is slow to sort through, so that is done again only when its entries have changed."""
    return _sorted_through(folder, tuple(os.listdir(folder)))  # noqa: PTH208  making paths is the slow part


@lru_cache(4)
def _sorted_through(folder: Path, entries: tuple[str, ...]) -> dict[str, list[Path]]:
    by_name: dict[str, list[Path]] = {}
    for file in files_in(folder, IMAGE_SUFFIXES):
        by_name.setdefault(file_stem(file), []).append(file)
    return by_name
