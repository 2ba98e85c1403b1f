"""Nuclei labels as int32 instance maps: 0 is background, and negative pixels are unannotated."""

from pathlib import Path

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.annotations import UNANNOTATED
from stainseg_monai.io.annotations.fields import read_field_labels
from stainseg_monai.io.annotations.instances import instance_ids
from stainseg_monai.io.annotations.masks import read_mask, whole_numbers
from stainseg_monai.io.annotations.reading import Canvas, holds_shapes
from stainseg_monai.io.slides.slide import Slide

__all__ = ["UNANNOTATED", "read_labels"]


def read_labels(
    path: str | Path, rgb: np.ndarray | None = None, box: Box | None = None, slide: Slide | None = None
) -> np.ndarray:
    """Read outlines, an instance mask, or a binary mask of either polarity.

    Args:
        path: the label's file.
        rgb: the pixels that the label is for.
        box: their place in the image, if they are only a part of it.
        slide: the image, which says where the coordinates of outlines start.
    """
    path = Path(path)
    if slide is None:
        box = box or (None if rgb is None else Box(0, 0, rgb.shape[1], rgb.shape[0]))
        if box is None and holds_shapes(path):
            raise StainsegError(f"{path}: outlines do not say how large their image is; give a mask instead")
        if box is None:
            return instance_ids(path, whole_numbers(path, read_mask(path).values))
        slide = Canvas(path.name, box)
    instances = read_field_labels(slide, box, label=path, rgb=rgb).instances
    if instances is None:
        raise StainsegError(f"{path}: holds only points; draw each nucleus's outline")
    return instances
