"""Find the images in a folder, among the other things that lie there."""

import logging
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.dicom.detection import is_dicom
from stainseg_monai.io.slides.opening import IMAGE_SUFFIXES, is_slide_folder, looks_like_image
from stainseg_monai.io.slides.refusals import SLIDE_SUFFIXES
from stainseg_monai.io.slides.scenes import is_photo_beside_slide

logger = logging.getLogger(__name__)
_log_once = lru_cache(logger.log)

_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir", "icon\r", "__macosx", "@eadir"}


def files_in(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """A folder's own files of the given kinds, or of any, sorted, without hidden and system ones."""
    return [
        file for file in _visible(folder) if (suffixes is None or file.suffix.lower() in suffixes) and not file.is_dir()
    ]


def images_in(folder: Path, recursive: bool, leave_out: Path | None) -> list[Path]:
    """A folder's images, with those of its subfolders if it has none of its own or `recursive` is set."""
    entries = {entry: _is_image(entry) for entry in _visible(folder)}
    images = [entry for entry, is_image in entries.items() if is_image]
    subfolders = [entry for entry, is_image in entries.items() if not is_image and _is_subfolder(entry)]
    seen = {path.resolve() for path in (folder, leave_out) if path}
    if recursive or not images:
        images += (image for subfolder in subfolders for image in _walk(subfolder, seen))
    elif skipped := [subfolder for subfolder in subfolders if any(_walk(subfolder, seen))]:
        _log_once(logging.WARNING, f"{folder}: passing over the subfolders {_some(skipped)}; name them to include them")
    if not images:
        raise StainsegError(f"{folder}: the folder holds no images; name the folder that does")
    if strays := [entry for entry, is_image in entries.items() if not is_image and not entry.is_dir()]:
        _log_once(logging.INFO, f"{folder}: passing over what is no image: {_some(strays)}")
    return images


def _visible(folder: Path) -> list[Path]:
    return sorted(
        entry
        for entry in folder.iterdir()
        if not (entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_NAMES)
        and not getattr(entry.lstat(), "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    )


def _is_image(path: Path) -> bool:
    if path.is_dir():
        return is_slide_folder(path)
    if path.suffix.lower() not in SLIDE_SUFFIXES and is_photo_beside_slide(path, SLIDE_SUFFIXES):
        return False
    return path.suffix.lower() in IMAGE_SUFFIXES or (path.is_file() and (looks_like_image(path) or is_dicom(path)))


def _holds_results(folder: Path) -> bool:
    with suppress(OSError), (folder / "summary.json").open("rb") as file:
        return b'"source_id"' in file.read(4096)
    return False


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The images in and below a folder. `seen` has the folders not to enter, so that links cannot lead in a circle."""
    if folder.resolve() not in seen and not _holds_results(folder):
        seen.add(folder.resolve())
        for entry in _visible(folder):
            if _is_image(entry):
                yield entry
            elif _is_subfolder(entry):
                yield from _walk(entry, seen)


def _is_subfolder(path: Path) -> bool:
    """An MRXS or VSI slide keeps its pixels in a folder beside it, which is part of that slide."""
    slides = (f"{path.name}.mrxs", f"{path.name}.MRXS", f"{path.name.strip('_')}.vsi")
    return path.is_dir() and os.access(path, os.R_OK) and not any(path.with_name(name).exists() for name in slides)


def _some(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths[:3]) + (f" and {len(paths) - 3} more" if paths[3:] else "")
