"""ImageJ's regions of interest: one `.roi` file, or each file of a `RoiSet.zip`."""

from functools import reduce

import numpy as np
import shapely
from roifile import ROI_TYPE, ImagejRoi

from stainseg_monai.io.annotations.annotations import Shape, valid_areas
from stainseg_monai.io.annotations.drawing import ellipse, line, outline

_LINES = (ROI_TYPE.LINE, ROI_TYPE.FREELINE, ROI_TYPE.POLYLINE, ROI_TYPE.ANGLE)


def imagej_shape(content: bytes) -> Shape:
    """Its class is the number of its group, if it has one."""
    roi = ImagejRoi.frombytes(content)
    return Shape(_geometry(roi), str(roi.group or ""), roi.name)


def _geometry(roi: ImagejRoi) -> shapely.Geometry:
    if roi.roitype == ROI_TYPE.OVAL:
        return ellipse(np.array([[roi.left, roi.top], [roi.right, roi.bottom]]))
    rings = [np.asarray(ring, float) for ring in roi.coordinates(multi=True)]
    if roi.roitype == ROI_TYPE.POINT:
        return shapely.MultiPoint(rings[0] + 0.5)  # a point names a pixel, where an outline follows pixels' edges
    if roi.roitype in _LINES:
        return line(rings[0])
    return reduce(shapely.symmetric_difference, valid_areas(np.array([outline(ring) for ring in rings], object)))
