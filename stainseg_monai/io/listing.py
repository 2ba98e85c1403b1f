"""Turn the paths that users give into lists of sources, with or without labels."""

import logging
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.pairing import bare_name, is_label_beside_image, pair_labels
from stainseg_monai.io.dicom.detection import is_dicom, series_uid
from stainseg_monai.io.manifest import is_manifest, read_manifest
from stainseg_monai.io.slides.opening import IMAGE_SUFFIXES, is_slide_folder, looks_like_image, scene_names
from stainseg_monai.io.sources import Source, check_shared_mpp, recorded_size

logger = logging.getLogger(__name__)
_log_once = lru_cache(logger.log)

_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir", "icon\r", "__macosx", "@eadir"}

Paths = str | Path | Iterable[str | Path]


def file_stem(path: Path) -> str:
    """The name without its suffix, counting `.ome.tif` and `.nii.gz` as one."""
    stem = Path(path.stem)
    return stem.stem if stem.suffix.lower() in (".ome", ".nii") else path.stem


def files_in(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """A folder's own files of the given kinds, or of any, sorted, without hidden and system ones."""
    return [
        file for file in _visible(folder) if (suffixes is None or file.suffix.lower() in suffixes) and not file.is_dir()
    ]


def by_stem(files: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in files:
        if (other := found.setdefault(file_stem(file), file)) != file:
            raise StainsegError(f"{file} and {other.name} share a name, so they cannot be paired; remove one")
    return found


def distinct_names(images: Iterable[Path]) -> dict[Path, str]:
    """Each file's name, after only as many folders as tell it from the others, since folders may name patients."""
    namesakes: dict[str, dict[Path, tuple[str, ...]]] = defaultdict(dict)
    for image in images:
        namesakes[image.name][image] = Path(os.path.normpath(image.absolute())).parts
    names = {}
    for paths in namesakes.values():
        depth, distinct = 1, set(paths.values())
        while len({parts[-depth:] for parts in distinct}) < len(distinct):
            depth += 1
        names |= {image: Path(*parts[-depth:]).as_posix() for image, parts in paths.items()}
    return names


def list_images(
    paths: Paths,
    mpp: float | None = None,
    default_mpp: float | None = None,
    recursive: bool = False,
    leave_out: Path | None = None,
) -> list[Source]:
    """The images named by files, folders and manifests. The files of a DICOM series are one image.

    Args:
        paths: files, folders and manifests.
        mpp: the pixel size of each image that has none in a manifest.
        default_mpp: the pixel size of each image that has none in a manifest or in its file.
        recursive: whether to take the subfolders of a folder that has images of its own.
        leave_out: a subfolder not to look in, such as the command's output folder.
    """
    sources: list[Source] = []
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        if path.is_dir() and not is_slide_folder(path):
            sources += (Source(image, listed_in=path) for image in _images_in(path, recursive, leave_out))
        elif not path.exists():
            raise StainsegError(f"{path}: no such file or folder; check the path")
        elif is_manifest(path):
            sources += read_manifest(path)
        else:
            sources.append(Source(path))
    return _with_options(_one_per_series(sources), mpp, default_mpp)


def list_labelled(path: str | Path, mpp: float | None = None, default_mpp: float | None = None) -> list[Source]:
    """The rows of a manifest or of a folder's `index.csv`, or else its `images/` with the labels of the same names."""
    path = Path(path)
    manifest = path / "index.csv" if path.is_dir() else path
    sources = read_manifest(manifest) if is_manifest(manifest) else _paired(path)
    for source in sources:
        if not (source.label or source.types or source.points):
            raise StainsegError(f"{source.image}: has no label; add one of the same name, or leave the image out")
    return _with_options(sources, mpp, default_mpp)


def each_scene(sources: Iterable[Source]) -> Iterator[Source]:
    """A source for each scene of a file that has several, unless its manifest chose one. This opens each file."""
    for source in sources:
        count = len(scene_names(source.image)) if source.scene is None else 1
        yield from (replace(source, scene=scene) for scene in range(count)) if count > 1 else [source]


def _paired(folder: Path) -> list[Source]:
    """Labels lie in `labels/`, `types/` or `points/`, or beside their images under names such as `NAME_masks.png`."""
    images = folder / "images" if (folder / "images").is_dir() else folder
    kinds = {"label": folder / "labels", "types": folder / "types", "points": folder / "points"}
    folders = {kind: place for kind, place in kinds.items() if place.is_dir() and images != folder}
    files = files_in(images) if images.is_dir() else []
    names = set(map(bare_name, files))
    masks = set() if "label" in folders else {file for file in files if is_label_beside_image(file, names)}
    if masks:
        folders["label"] = images
    if not folders:
        raise StainsegError(f"{folder}: no labelled data; give a folder with images/ and labels/, or a CSV manifest")
    sources = [source for source in list_images(images) if source.image not in masks]
    pairs = {kind: pair_labels([source.image for source in sources], place) for kind, place in folders.items()}
    return [replace(source, **{kind: found.get(source.image) for kind, found in pairs.items()}) for source in sources]


def _with_options(sources: list[Source], mpp: float | None, default_mpp: float | None) -> list[Source]:
    sources = [source.with_options(mpp, default_mpp) for source in sources]
    if len(shared := [source for source in sources if source.mpp_is_shared]) > 1:
        recorded = []
        for source in shared:
            with suppress(StainsegError), source.open() as slide:  # an unreadable file is reported when it is used
                recorded.append((source, recorded_size(slide)))
        check_shared_mpp(recorded)
    return sources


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


def _images_in(folder: Path, recursive: bool, leave_out: Path | None) -> list[Path]:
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


def _some(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths[:3]) + (f" and {len(paths) - 3} more" if paths[3:] else "")


def _one_per_series(sources: list[Source]) -> list[Source]:
    """A DICOM series goes by the largest of its files that were named."""
    groups: dict[object, list[Source]] = {}
    for index, source in enumerate(sources):
        uid = series_uid(source.image)
        key = (uid, replace(source, image=source.image.parent.resolve())) if uid else index
        groups.setdefault(key, []).append(source)
    return [
        max(group, key=lambda source: source.image.stat().st_size) if len(group) > 1 else group[0]
        for group in groups.values()
    ]
