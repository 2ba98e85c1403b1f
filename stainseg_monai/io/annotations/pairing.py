"""Pair images with their label files by name."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.json_formats import coco_images, is_coco
from stainseg_monai.io.annotations.masks import MASK_SUFFIXES
from stainseg_monai.io.annotations.reading import MAX_ANNOTATION_BYTES, SHAPE_SUFFIXES

LABEL_SUFFIXES = MASK_SUFFIXES | SHAPE_SUFFIXES
# What Cellpose, QuPath, ImageJ and people add to an image's name.
_LABEL_TAG = re.compile(
    r"[-_. ](cp_masks|masks?|labels?|annotations?|instances?|inst|seg|gt|types?|points|rois|roiset|qupath)$", re.I
)
_INNER_SUFFIX = re.compile(r"(\.(ome|nii|geojson|json|xml|png|jpe?g|tiff?|bmp|svs|ndpi|scn|mrxs|czi))+$", re.I)


def bare_name(path: Path) -> str:
    """The name without any of its suffixes: `a` for `a.ome.tif`, `a.geojson.gz` and `a.ndpi.ndpa`."""
    return _INNER_SUFFIX.sub("", path.stem)


def untagged_name(path: Path) -> str:
    """The image's name, for a label such as `NAME_masks.png`."""
    return _INNER_SUFFIX.sub("", _LABEL_TAG.sub("", bare_name(path)))


def label_files(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() in LABEL_SUFFIXES and file.is_file() and not file.name.startswith((".", "~$"))
        if file.stem.lower() != "classes" and not file.name.endswith("_seg.npy")
    )


def is_label_beside_image(path: Path, names: Iterable[str] | None = None) -> bool:
    """Whether a file is the mask of an image in its own folder, as Cellpose's `NAME_masks.png` is.

    `names` are the bare names of that folder's files, for a caller that asks about many.
    """
    if untagged_name(path) == bare_name(path):
        return False
    return untagged_name(path) in (map(bare_name, path.parent.iterdir()) if names is None else names)


def pair_labels(images: Iterable[Path], folder: Path) -> dict[Path, Path]:
    """Each image's label in `folder`: `NAME.png`, else one such as `NAME_masks.png`, else a COCO file that lists it.

    Images without a label are left out. Letter case is ignored where no name matches exactly.
    """
    names = {image: bare_name(image) for image in images}
    files = [file for file in label_files(folder) if file not in names]
    pairs: dict[Path, Path] = {}
    for names_of in (lambda file: [bare_name(file)], lambda file: [untagged_name(file)], listed_in_coco):
        for fold in (str, str.casefold):
            taken, candidates = set(pairs.values()), dict[str, list[Path]]()
            for file in files if len(pairs) < len(names) else ():
                for name in names_of(file) if file not in taken else ():
                    candidates.setdefault(fold(name), []).append(file)
            for image, name in names.items():
                if image not in pairs and (found := candidates.get(fold(name))):
                    if len(found) > 1:
                        raise StainsegError(f"{found[0]} and {found[1].name} share a name with {image}; remove one")
                    pairs[image] = found[0]
    return pairs


def listed_in_coco(file: Path) -> list[str]:
    """The bare names of the images that a COCO file covers. Any other file covers none."""
    if file.suffix.lower() != ".json" or file.stat().st_size > MAX_ANNOTATION_BYTES:
        return []
    try:
        document = json.loads(file.read_bytes())
        return [_INNER_SUFFIX.sub("", name) for name in coco_images(document)] if is_coco(document) else []
    except (ValueError, LookupError, TypeError) as error:
        raise StainsegError(f"{file}: cannot be read as annotations ({error}); mend or remove it") from error
