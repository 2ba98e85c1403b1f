"""Slides of any size, pieced together from MoNuSeg's test images and stored as a scanner would."""

from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from common import DATA, WORK

from stainseg_monai.io.slides.opening import read_image

MPP, SLIDE_SIDE = 0.25, 20480
TILES = sorted((DATA / "nuclei/monuseg/test/images").iterdir())
_ENCODERS = {
    "jpeg": lambda rgb: imagecodecs.jpeg8_encode(rgb, level=85, subsampling="420"),
    "jpeg2000": lambda rgb: imagecodecs.jpeg2k_encode(rgb, level=38, codecformat="j2k"),
}


def build_slide(side: int, mpp: float = MPP, compression: str = "jpeg", sparse: bool = False) -> Path:
    """In tiles of 256², with no pyramid. Tissue runs from edge to edge or, if `sparse`, fills a disc of a fifth."""
    variant = "" if (mpp, compression, sparse) == (MPP, "jpeg", False) else f"_{mpp}_{compression}_{sparse}"
    path = WORK / f"mosaic_{side}{variant}.tif"
    if path.exists():
        return path
    fields = [read_image(file) for file in TILES]
    if mpp != MPP:
        small = [cv2.resize(rgb, None, fx=MPP / mpp, fy=MPP / mpp, interpolation=cv2.INTER_AREA) for rgb in fields]
        fields = [np.pad(rgb, [(0, 768), (0, 768), (0, 0)], "symmetric") for rgb in small]
    encode, steps = _ENCODERS[compression], side // 256
    pieces = [
        [[encode(np.ascontiguousarray(rgb[y : y + 256, x : x + 256])) for x in (0, 256, 512)] for y in (0, 256, 512)]
        for rgb in fields
    ]
    glass = encode(np.random.default_rng(0).normal(243, 1.5, (256, 256, 3)).astype(np.uint8))

    def tile(y: int, x: int) -> bytes:
        is_bare = sparse and np.hypot(x / steps - 0.5, y / steps - 0.5) > 0.25
        return bytes(glass if is_bare else pieces[(y // 3 * 5 + x // 3) % len(fields)][y % 3][x % 3])

    WORK.mkdir(parents=True, exist_ok=True)
    layout = {
        "shape": (side, side, 3),
        "dtype": np.uint8,
        "tile": (256, 256),
        "photometric": "rgb",
        "bigtiff": side > 40_000,
    }
    spacing = {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"}
    tiles = (tile(y, x) for y in range(steps) for x in range(steps))
    tifffile.imwrite(path.with_suffix(".partial"), tiles, compression=compression, **layout, **spacing)
    return path.with_suffix(".partial").rename(path)
