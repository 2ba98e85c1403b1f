"""Geometries from the lists of points that annotation programs save."""

import numpy as np
import shapely


def outline(points: np.ndarray) -> shapely.Geometry:
    """A polygon, or an empty one for a slip of the mouse that has under three points."""
    return shapely.Polygon(points if len(points) > 2 else None)


def line(points: np.ndarray) -> shapely.Geometry:
    return shapely.LineString(points if len(points) > 1 else None)


def rectangle(points: np.ndarray) -> shapely.Geometry:
    """From its four corners, or from two opposite ones."""
    return shapely.box(*points.min(axis=0), *points.max(axis=0)) if len(points) == 2 else outline(points)


def ellipse(points: np.ndarray) -> shapely.Geometry:
    """The upright ellipse that fills the box around the points."""
    low, high = points.min(axis=0), points.max(axis=0)
    return shapely.transform(shapely.Point(0, 0).buffer(1), lambda unit: (low + high + unit * (high - low)) / 2)
