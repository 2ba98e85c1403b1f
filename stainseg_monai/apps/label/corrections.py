"""Stored submissions. Each gets a folder of its own, with its pixels, and is never changed afterwards."""

import json
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from stainseg_monai.apps.label.refusals import NotFound
from stainseg_monai.apps.label.studies import Studies, Study, corner_on_source, known_as, moved, source_name
from stainseg_monai.apps.label.submissions import Submission
from stainseg_monai.core.atomic import whole_folder
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box

CORRECTION_FORMAT = 1
MAX_FIELD_SIDE = 4096
_MAX_TILE_PIXELS = 2048**2
_TILE_SUFFIXES = (".png", ".jpg")  # QuPath analyses these whole, whatever is selected
_UNKNOWN_EXTENT = Box(0, 0, 2**31, 2**31)
_RECORD, _XML, _WITHDRAWN = "correction.json", "submitted.xml", "withdrawn"


@dataclass(frozen=True)
class Region:
    """A labelled box of the slide named `slide`.

    If any nucleus was given a class, `types` is a map of 1 + the index in `classes`, with 0 for no class.
    """

    slide: str
    box: Box
    mpp: float
    image: Path
    label: Path
    types: Path | None = None
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Correction:
    image: str
    submitted: str
    xml: Path
    regions: tuple[Region, ...]


def _files_of_field(folder: Path, index: int) -> tuple[Path, Path, Path]:
    return folder / f"image{index}.png", folder / f"labels{index}.tif", folder / f"types{index}.tif"


@lru_cache(None)
def _read(folder: Path, modified_ns: int) -> Correction:
    record = json.loads((folder / _RECORD).read_bytes())
    if record["format"] > CORRECTION_FORMAT:
        raise StainsegError(f"{folder}: written by a newer stainseg; upgrade to use it")
    regions = []
    for index, box in enumerate(record["boxes"]):
        image, label, types = _files_of_field(folder, index)
        classes = tuple(record["classes"][index]) if "classes" in record else ()
        regions.append(
            Region(record["slide"], Box(*box), record["mpp"], image, label, types if classes else None, classes)
        )
    return Correction(record["image"], record["submitted"], folder / _XML, tuple(regions))


class Corrections:
    def __init__(self, folder: Path, studies: Studies) -> None:
        self._folder, self._studies = folder, studies
        folder.mkdir(parents=True, exist_ok=True)

    def all(self) -> list[Correction]:
        """Every submission that has not been withdrawn, the oldest first."""
        folders = sorted(folder for folder in self._folder.iterdir() if folder.name.isdecimal())
        return [_read(folder, folder.stat().st_mtime_ns) for folder in folders]

    def regions(self) -> list[Region]:
        return [region for correction in self.all() for region in correction.regions]

    def of(self, image: str) -> list[Correction]:
        if not (found := [correction for correction in self.all() if correction.image == image]):
            raise NotFound(f"{image}: has no label; submit one")
        return found

    def add(self, image: str, xml: Path, mpp: float | None = None) -> None:
        study = self._studies.open(image)
        pixel_size = self._studies.pixel_size(study, mpp)
        with known_as(f"the label for {image}", xml):
            submission = Submission.read(xml, pixel_size)
            place, pixels_at, slide_bounds = self._locate(study, submission)
            bounds = moved(place, -place.left, -place.top)
            submission.check_inside(bounds)
            fields = submission.fields(bounds)
            if max(field.area for field in fields) > MAX_FIELD_SIDE**2:
                raise StainsegError(
                    f"{xml}: a region is past the limit of {MAX_FIELD_SIDE}² pixels; submit it in parts"
                )
            with whole_folder(self._next_folder(), frozenset()) as scratch:
                classes = []
                for index, field in enumerate(fields):
                    image_file, label_file, types_file = _files_of_field(scratch, index)
                    labels = submission.labels(field, moved(slide_bounds, -place.left, -place.top), pixel_size)
                    tifffile.imwrite(label_file, labels.instances, compression="zlib")
                    classes.append(labels.class_names)
                    if labels.class_names:
                        tifffile.imwrite(types_file, labels.type_map(labels.class_names), compression="zlib")
                    rgb = study.slide.read(study.on_slide(moved(field, *pixels_at)))
                    Image.fromarray(np.asarray(rgb)).save(image_file, compress_level=1)
                shutil.copyfile(xml, scratch / _XML)
                record = {
                    "format": CORRECTION_FORMAT,
                    "image": image,
                    "slide": source_name(image),
                    "submitted": datetime.now(UTC).isoformat(timespec="seconds"),
                    "mpp": pixel_size.mean,
                    "boxes": [moved(field, place.left, place.top) for field in fields],
                    "classes": classes,
                }
                (scratch / _RECORD).write_text(json.dumps(record, indent=2))

    def withdraw(self, image: str) -> None:
        """Stop learning from an image's labels. They are set aside, not deleted."""
        (self._folder / _WITHDRAWN).mkdir(exist_ok=True)
        for correction in self.of(image):
            correction.xml.parent.rename(self._folder / _WITHDRAWN / correction.xml.parent.name)

    def _next_folder(self) -> Path:
        taken = [*self._folder.glob("*"), *self._folder.glob(f"{_WITHDRAWN}/*")]
        return self._folder / f"{max((int(f.name) for f in taken if f.name.isdecimal()), default=0) + 1:06d}"

    def _locate(self, study: Study, submission: Submission) -> tuple[Box, tuple[int, int], Box]:
        """The submission's box on its slide, that box's corner in `study`, and the slide's bounds."""
        patch, is_cut_out = submission.patch, study.path.parent != self._studies.folder
        if patch is None:
            is_tile = study.path.suffix.lower() in _TILE_SUFFIXES or study.bounds.area <= _MAX_TILE_PIXELS
            if not is_tile and not len(submission.regions):
                raise StainsegError(
                    f"{submission.path}: does not say which parts of the slide are fully outlined; submit the "
                    "selected rectangle, or give each finished rectangle the class Region*"
                )
            place = moved(study.bounds, *corner_on_source(study.name))
            return place, (0, 0), place
        # QuPath rounds a rectangle's far edges down for the XML, and up for the pixels.
        if is_cut_out and set(np.subtract(study.bounds.shape, patch.shape).tolist()) <= {0, 1}:
            source = self._studies.source(study)
            return patch, (0, 0), source.bounds if source else _UNKNOWN_EXTENT
        if is_cut_out or patch.clip(study.bounds) != patch:
            raise StainsegError(
                f"{submission.path}: is for {patch.width}×{patch.height} pixels at {patch.left},{patch.top}, but the "
                f"image is {study.bounds.width}×{study.bounds.height}; select a rectangle inside the slide, and leave "
                "the dialog's location as it is"
            )
        return patch, (patch.left, patch.top), study.bounds
