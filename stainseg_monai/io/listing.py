"""Turn the paths that users give into lists of images, with or without labels."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from stainseg_monai.errors import StainsegError
from stainseg_monai.io.dicom.detection import dicom_files_in, series_uid
from stainseg_monai.io.images import IMAGE_SUFFIXES
from stainseg_monai.io.labels import LABEL_SUFFIXES
from stainseg_monai.io.manifest import Entry, read_manifest

_MANIFEST_SUFFIXES = (".csv", ".tsv")


def file_stem(path: Path) -> str:
    """The name without its suffix, counting `.ome.tif` and `.nii.gz` as one."""
    stem = Path(path.stem)
    return stem.stem if stem.suffix.lower() in (".ome", ".nii") else path.stem


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """A folder's own files of the given kinds, sorted, without hidden ones."""
    return sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() in suffixes and not file.name.startswith(".") and not file.is_dir()
    )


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
            if not (files := sorted({*files_in(path, IMAGE_SUFFIXES), *dicom_files_in(path)})):
                raise StainsegError(f"{path}: the folder holds no images; name the folder that does")
            entries += map(Entry, files)
        elif not path.exists():
            raise StainsegError(f"{path}: no such file or folder; check the path")
        elif path.suffix.lower() in _MANIFEST_SUFFIXES:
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
    if manifest.is_file() and manifest.suffix.lower() in _MANIFEST_SUFFIXES:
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
