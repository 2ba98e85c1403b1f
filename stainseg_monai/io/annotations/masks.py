"""Masks as arrays, from pictures, TIFF, NIfTI, NumPy and MATLAB files."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.slides.picture import open_picture
from stainseg_monai.io.slides.slide import MAX_UNTILED_PIXELS, too_large

MASK_SUFFIXES = frozenset({".png", ".bmp", ".gif", ".tif", ".tiff", ".nii", ".gz", ".npy", ".mat"})


class Mask(NamedTuple):
    """H×W values or H×W×C colours, and the H×W type map that HoVer-Net's files keep beside their instances."""

    values: np.ndarray
    types: np.ndarray | None = None


def read_mask(path: Path, colours: bool = False) -> Mask:
    """The values as stored or, with `colours`, as a palette shows them."""
    try:
        values, types = _read(path, colours)
    except StainsegError:
        raise
    except (OSError, ValueError, EOFError, IndexError, zlib.error) as error:
        raise StainsegError(
            f"{path}: cannot be read as a mask ({error}); give a PNG, TIFF, NIfTI, .npy or .mat file"
        ) from error
    while values.ndim > 2 and 1 in values.shape:  # one plane of a stack
        values = values.squeeze(values.shape.index(1))
    if values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
        values = np.moveaxis(values, 0, -1)
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or values.dtype.kind not in "buif":
        raise StainsegError(f"{path}: not a 2D mask, as its shape is {values.shape}; give one plane")
    return Mask(values, types)


def packed_colours(rgb: np.ndarray) -> np.ndarray:
    """One number for each pixel's colour: 0xRRGGBB, for 8 bits."""
    base = 256 if rgb.dtype.itemsize == 1 else 65536
    return rgb[..., :3] @ np.array([base**2, base, 1])


def whole_numbers(path: Path, values: np.ndarray) -> np.ndarray:
    """H×W int64 values. In a colour picture each colour is a value, and the commonest is the background, 0."""
    if values.ndim == 3:
        colour = values[..., : 3 if values.shape[2] >= 3 else 1]
        if (colour == colour[..., :1]).all():
            values = colour[..., 0]
        else:
            packed = packed_colours(colour)
            found, counts = np.unique(packed, return_counts=True)
            values = np.where(packed == found[counts.argmax()], 0, np.maximum(packed, 1))
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        raise StainsegError(f"{path}: not a 2D mask of whole numbers; give instance ids, with 0 for background")
    return values.astype(np.int64)


def _read(path: Path, colours: bool) -> Mask:
    suffix = path.suffix.lower()
    if suffix in (".nii", ".gz"):
        return Mask(_read_nifti(path))
    if suffix == ".npy":
        return _read_numpy(path)
    if suffix == ".mat":
        return _read_matlab(path)
    if suffix in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as tiff:
            _check_size(path, tiff.series[0].shape)
            return Mask(tiff.asarray())
    with open_picture(path) as picture:
        return Mask(np.asarray(picture.convert("RGBA") if colours and picture.mode == "P" else picture))


def _read_nifti(path: Path) -> np.ndarray:
    import nibabel

    try:
        stored = nibabel.load(path)
    except nibabel.filebasedimages.ImageFileError as error:
        raise ValueError(error) from error
    _check_size(path, stored.shape)
    return np.asanyarray(stored.dataobj).swapaxes(0, 1)


def _read_numpy(path: Path) -> Mask:
    if path.name.endswith("_seg.npy"):
        raise StainsegError(f"{path}: Cellpose pickles this file, which is unsafe to open; save its masks as PNG")
    stored = np.load(path, mmap_mode="r")
    _check_size(path, stored.shape)
    values = np.array(stored)
    # HoVer-Net stacks instances and types, alone or after the three colours.
    return Mask(values[..., -2], values[..., -1]) if values.shape[2:] in ((2,), (5,)) else Mask(values)


def _read_matlab(path: Path) -> Mask:
    from scipy.io import matlab

    try:
        shapes = {name: shape for name, shape, _ in matlab.whosmat(path)}
    except (NotImplementedError, matlab.MatReadError) as error:
        raise StainsegError(f"{path}: not a MATLAB file of version 7 or earlier; save it with -v7") from error
    maps = [name for name, shape in shapes.items() if len(shape) == 2 and min(shape) > 4]
    if "inst_map" not in maps and len(maps) != 1:
        raise StainsegError(f"{path}: holds {', '.join(shapes) or 'nothing'}; name the instance map inst_map")
    name = "inst_map" if "inst_map" in maps else maps[0]
    _check_size(path, shapes[name])
    stored = matlab.loadmat(path, variable_names=[name, "type_map", "inst_type", "class", "id", "inst_uid"])
    instances, per_nucleus = stored[name], stored.get("inst_type", stored.get("class"))
    if "type_map" in stored or per_nucleus is None:
        return Mask(instances, stored.get("type_map"))
    ids = stored.get("inst_uid", stored.get("id", np.arange(1, per_nucleus.size + 1))).ravel().astype(int)
    type_of_id = np.zeros(max(int(instances.max()), ids.max(initial=0)) + 1, int)
    type_of_id[ids] = per_nucleus.ravel()
    return Mask(instances, type_of_id[instances.astype(int).clip(0)])


def _check_size(path: Path, shape: Sequence[int]) -> None:
    if math.prod(side for side in shape if side > 5) > MAX_UNTILED_PIXELS:
        raise too_large(str(path))
