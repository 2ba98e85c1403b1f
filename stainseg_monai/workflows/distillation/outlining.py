"""Have a model outline the images that have only points, or no labels, so that they teach outlines too."""

from dataclasses import replace

import cv2
import numpy as np

from stainseg_monai.analysis.detector import Detector
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.nuclei.decoder import Placement
from stainseg_monai.workflows.distillation.samples import Sample

_SURE, _POSSIBLE = {"foreground": 0.5, "centre": 0.35}, {"foreground": 0.25, "centre": 0.1}
_UNKNOWN_AROUND_POINT_UM = 5


def with_model_outlines(sample: Sample, detector: Detector) -> Sample:
    """The sample with the nuclei of which the model is sure. Merely possible ones are left unannotated."""
    bounds, pixel_size = Box(0, 0, *sample.rgb.shape[1::-1]), PixelSize(sample.mpp, sample.mpp)
    grid = ModelGrid.over(pixel_size, detector.spec.mpp)
    maps = detector.infer(grid.to_model(sample.rgb))
    everywhere = Placement(grid, pixel_size, bounds, np.ones((maps.shape[1] // CELL, maps.shape[2] // CELL), bool))
    sure, possible = (
        replace(detector.decoder, **thresholds).decode(maps, everywhere).labels(bounds)  # type: ignore[arg-type]
        for thresholds in (_SURE, _POSSIBLE)
    )
    return with_outlines(sample, sure, possible)


def with_outlines(sample: Sample, sure: np.ndarray, possible: np.ndarray) -> Sample:
    """Points confirm a possible nucleus, and give a nucleus its type. They also show where the outlines are wrong."""
    is_faint = (possible > 0) & ~np.isin(possible, possible[sure > 0])
    ids = np.where(is_faint, sure.max() + possible, sure)
    if not sample.has_points or sample.types is None:
        return replace(sample, ids=_renumbered(ids, is_faint))
    points = cv2.connectedComponentsWithStats((sample.types > 0).view(np.uint8))[3][1:].round().astype(int)
    owners = ids[points[:, 1], points[:, 0]]
    points_in = np.bincount(owners, minlength=ids.max() + 1)[ids] * (ids > 0)
    type_of = np.zeros(ids.max() + 1, np.uint8)
    type_of[owners] = sample.types[points[:, 1], points[:, 0]]
    near_missed = np.zeros(ids.shape, np.uint8)
    for point in points[owners == 0].tolist():
        cv2.circle(near_missed, point, round(_UNKNOWN_AROUND_POINT_UM / sample.mpp), 1, -1)
    is_unknown = (points_in > 1) | (is_faint & (points_in == 0)) | ((near_missed > 0) & (ids == 0))
    types = np.where(points_in == 1, type_of[ids], sample.types)
    return replace(sample, ids=_renumbered(ids, is_unknown), types=types)


def _renumbered(ids: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    kept = np.union1d(ids[~is_unknown], [0])
    return np.where(is_unknown, -1, np.searchsorted(kept, ids)).astype(np.int16)
