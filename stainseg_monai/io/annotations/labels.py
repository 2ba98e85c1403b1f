"""Nuclei labels as int32 instance maps: 0 is background, and negative pixels are unannotated."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import tifffile

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.picture import open_picture
from stainseg_monai.io.slides.slide import MAX_UNTILED_PIXELS, too_large

UNANNOTATED = -1
_MAX_PIECES = 8
ANNOTATION_SUFFIXES = frozenset({".geojson", ".json", ".xml"})
LABEL_SUFFIXES = ANNOTATION_SUFFIXES | {".png", ".tif", ".tiff", ".nii", ".gz"}


def read_labels(path: str | Path, rgb: np.ndarray | None = None, box: Box | None = None) -> np.ndarray:
    """Read outlines, an instance mask, or a binary mask of either polarity.

    `rgb` is the pixels that the label is for, and `box` their place in the image, if they are only a part of it.
    """
    path = Path(path)
    if path.suffix.lower() in ANNOTATION_SUFFIXES:
        return _read_outlines(path, box or (None if rgb is None else Box(0, 0, rgb.shape[1], rgb.shape[0])))
    mask = _read_mask(path)
    if rgb is not None and mask.shape != rgb.shape[:2]:
        raise StainsegError(
            f"{path}: the label is {mask.shape[1]}×{mask.shape[0]} but its image is {rgb.shape[1]}×{rgb.shape[0]}; "
            "export it at the image's size"
        )
    annotated = mask >= 0
    values = np.unique(mask[annotated])
    if len(values) == 2:
        nuclei = _binary_nuclei(mask == values[1], mask == values[0], rgb)
        instances = cv2.connectedComponents(nuclei.astype(np.uint8), connectivity=4)[1]
    elif len(values) == 1:
        instances = np.zeros(mask.shape, np.int32)
    else:
        instances = np.searchsorted(np.union1d(values, [0]), mask)
        _check_ids_are_single_objects(path, instances)
    return np.where(annotated, instances, UNANNOTATED).astype(np.int32)


def _read_outlines(path: Path, box: Box | None) -> np.ndarray:
    from stainseg_monai.io.annotations.shapes import NucleiAnnotation

    if box is None:
        raise StainsegError(f"{path}: outlines do not say how large their image is; give a mask instead")
    annotation = NucleiAnnotation.read(path)
    labels = annotation.rasterize(box, UNANNOTATED)
    if len(annotation.nuclei) and not len(annotation.regions) and not (labels > 0).any():
        raise StainsegError(f"{path}: every outline lies outside its image; export them in the image's own pixels")
    return labels


def _check_ids_are_single_objects(path: Path, instances: np.ndarray) -> None:
    """A mask of classes, or a binary one that was smoothed, has one value for most of its nuclei."""
    commonest = np.bincount(instances.ravel(), minlength=2)[1:].argmax() + 1
    sizes = cv2.connectedComponentsWithStats((instances == commonest).view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    if (objects := (sizes >= 10).sum()) > _MAX_PIECES:
        raise StainsegError(
            f"{path}: one value covers {objects} separate objects; give each nucleus its own id, or save a binary "
            "mask with just two values and no smoothing"
        )


def _binary_nuclei(high: np.ndarray, low: np.ndarray, rgb: np.ndarray | None) -> np.ndarray:
    """Nuclei are the side that clearly absorbs more red, or failing that, the side whose largest patch is smaller."""
    if rgb is not None and min(high.mean(), low.mean()) > 0.05:
        lighter_by = rgb[high, 0].mean() - rgb[low, 0].mean()
        if abs(lighter_by) > 10:
            return low if lighter_by > 0 else high
    return min(high, low, key=lambda side: cv2.connectedComponentsWithStats(side.astype(np.uint8))[2][1:, 4].max())


def read_mask_array(path: Path, colours: bool = False) -> np.ndarray:
    """The values as stored or, with `colours`, as a palette shows them."""
    try:
        return _read_array(path, colours)
    except StainsegError:
        raise
    except (OSError, ValueError, EOFError) as error:
        raise StainsegError(f"{path}: cannot be read as a mask ({error}); give a PNG, TIFF or NIfTI file") from error


def _read_mask(path: Path) -> np.ndarray:
    mask = read_mask_array(path)
    if mask.ndim == 3 and mask.shape[2] <= 4:
        colour = mask[..., : 3 if mask.shape[2] >= 3 else 1]
        is_grey = (colour == colour[..., :1]).all()
        mask = colour[..., 0] if is_grey else _colours_as_ids(colour)
    if mask.ndim != 2 or (mask.dtype.kind == "f" and (mask != np.round(mask)).any()):
        raise StainsegError(f"{path}: not a 2D mask of whole numbers; give instance ids, with 0 for background")
    return mask.astype(np.int64)


def _colours_as_ids(rgb: np.ndarray) -> np.ndarray:
    """One id a colour; the commonest colour is the background."""
    _, ids, counts = np.unique(rgb @ np.array([1 << 32, 1 << 16, 1]), return_inverse=True, return_counts=True)
    return np.where(ids == counts.argmax(), 0, ids + 1).reshape(rgb.shape[:2])


def _read_array(path: Path, colours: bool) -> np.ndarray:
    suffix = path.suffix.lower()
    if suffix in (".nii", ".gz"):
        import nibabel

        try:
            stored = nibabel.load(path)
        except nibabel.filebasedimages.ImageFileError as error:
            raise ValueError(error) from error
        _check_size(path, stored.shape)
        volume = np.asanyarray(stored.dataobj)
        return volume.squeeze(tuple(axis for axis in range(2, volume.ndim) if volume.shape[axis] == 1)).T
    if suffix in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as tiff:
            _check_size(path, tiff.series[0].shape)
            return tiff.asarray()
    with open_picture(path) as picture:
        return np.asarray(picture.convert("RGBA") if colours and picture.mode == "P" else picture)


def _check_size(path: Path, shape: Sequence[int]) -> None:
    if math.prod(side for side in shape if side > 4) > MAX_UNTILED_PIXELS:
        raise too_large(str(path))
