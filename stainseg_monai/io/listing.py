"""Turn the paths that users give into lists of images, with or without labels."""

import logging
import stat
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.labels import LABEL_SUFFIXES
from stainseg_monai.io.dicom.detection import is_dicom, series_uid
from stainseg_monai.io.manifest import Entry, is_manifest, read_manifest
from stainseg_monai.io.slides.opening import IMAGE_SUFFIXES, looks_like_image

logger = logging.getLogger(__name__)

_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir", "icon\r"}


def file_stem(path: Path) -> str:
    """The name without its suffix, counting `.ome.tif` and `.nii.gz` as one."""
    stem = Path(path.stem)
    return stem.stem if stem.suffix.lower() in (".ome", ".nii") else path.stem


def _is_hidden(file: Path) -> bool:
    if file.name.startswith((".", "~$")) or file.name.lower() in _SYSTEM_NAMES:
        return True
    return bool(getattr(file.lstat(), "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN)


def files_in(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """A folder's own files of the given kinds, or of any, sorted, without hidden and system ones."""
    return sorted(
        file
        for file in folder.iterdir()
        if (suffixes is None or file.suffix.lower() in suffixes) and not file.is_dir() and not _is_hidden(file)
    )


def _images_in(folder: Path) -> list[Path]:
    images: list[Path] = []
    others: list[Path] = []
    for file in files_in(folder):
        is_image = file.suffix.lower() in IMAGE_SUFFIXES or (
            file.is_file() and (looks_like_image(file) or is_dicom(file))
        )
        (images if is_image else others).append(file)
    if not images:
        raise StainsegError(f"{folder}: the folder holds no images; name the folder that does")
    if others:
        _mention(
            folder, ", ".join(file.name for file in others[:3]) + f" and {len(others) - 3} more" * bool(others[3:])
        )
    return images


@lru_cache
def _mention(folder: Path, names: str) -> None:
    logger.info("%s: passing over what is no image: %s", folder, names)


def by_stem(files: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in files:
        if (other := found.setdefault(file_stem(file), file)) != file:
            raise StainsegError(f"{file} and {other.name} share a name, so they cannot be paired; remove one")
    return found


def list_images(paths: str | Path | Iterable[str | Path]) -> list[Entry]:
    """The images named by files, folders and manifests. The files of a DICOM series are one image."""
    entries: list[Entry] = []
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        if path.is_dir():
            entries += map(Entry, _images_in(path))
        elif not path.exists():
            raise StainsegError(f"{path}: no such file or folder; check the path")
        elif is_manifest(path):
            entries += read_manifest(path)
        else:
            entries.append(Entry(path))
    return _one_per_series(entries)


def _one_per_series(entries: list[Entry]) -> list[Entry]:
    """A series goes by the largest of its files that were named."""
    groups: dict[object, list[Entry]] = {}
    for index, entry in enumerate(entries):
        uid = series_uid(entry.image)
        groups.setdefault((uid, replace(entry, image=entry.image.parent.resolve())) if uid else index, []).append(entry)
    return [
        max(group, key=lambda entry: entry.image.stat().st_size) if len(group) > 1 else group[0]
        for group in groups.values()
    ]


def list_labelled(path: str | Path) -> list[Entry]:
    """The rows of a manifest or of a folder's `index.csv`, or else the pairs in its `images/` and `labels/`."""
    path = Path(path)
    manifest = path / "index.csv" if path.is_dir() else path
    if is_manifest(manifest):
        entries = read_manifest(manifest)
    elif (path / "images").is_dir() and (path / "labels").is_dir():
        labels = by_stem(files_in(path / "labels", LABEL_SUFFIXES))
        entries = [Entry(entry.image, labels.get(file_stem(entry.image))) for entry in list_images(path / "images")]
    else:
        raise StainsegError(f"{path}: no labelled data; give a folder with images/ and labels/, or a CSV manifest")
    for entry in entries:
        if entry.label is None:
            raise StainsegError(f"{entry.image}: has no label; add one of the same name, or leave the image out")
    return entries
