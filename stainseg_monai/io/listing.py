"""Turn the paths that users give into lists of sources, with or without labels."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.pairing import bare_name, is_label_beside_image, pair_labels
from stainseg_monai.io.dicom.detection import series_uid
from stainseg_monai.io.folders import files_in, images_in
from stainseg_monai.io.manifest import is_manifest, read_manifest
from stainseg_monai.io.slides.opening import is_slide_folder, scene_names
from stainseg_monai.io.sources import Source, check_shared_mpp, recorded_size

Paths = str | Path | Iterable[str | Path]


def file_stem(path: Path) -> str:
    """The name without its suffix, counting `.ome.tif` and `.nii.gz` as one."""
    stem = Path(path.stem)
    return stem.stem if stem.suffix.lower() in (".ome", ".nii") else path.stem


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
    names: dict[Path, str] = {}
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
            sources += (Source(image, listed_in=path) for image in images_in(path, recursive, leave_out))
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
    pairs: dict[str, Any] = {
        kind: pair_labels([source.image for source in sources], place) for kind, place in folders.items()
    }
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
