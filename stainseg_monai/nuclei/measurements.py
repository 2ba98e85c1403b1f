"""Each nucleus's place and shape."""

import numpy as np

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.contours import cross
from stainseg_monai.nuclei.instances import Nuclei, next_in_ring

Table = dict[str, np.ndarray]


def measure_shapes(nuclei: Nuclei, pixel_size: PixelSize) -> Table:
    """Measure `smoothed` nuclei. The area and the moments are those of the pixels, and the rest of the contour.

    The axes and the orientation are those of the ellipse with the same second moments. The orientation is the major
    axis's angle to the x axis, from -90° to 90°, anticlockwise as the image is seen.
    """
    nucleus, y, x, length = nuclei.runs.T

    def mean(per_run: np.ndarray) -> np.ndarray:
        return np.bincount(nucleus, per_run * length, len(nuclei)) / nuclei.pixel_counts

    centre_x, centre_y = nuclei.centroids
    dx, dy = (x + length / 2 - centre_x[nucleus]) * pixel_size.x, (y + 0.5 - centre_y[nucleus]) * pixel_size.y
    xx, yy, xy = mean(dx**2 + (length * pixel_size.x) ** 2 / 12), mean(dy**2 + pixel_size.y**2 / 12), mean(dx * dy)
    middle, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)

    contours, area = nuclei.attributes["contour"], nuclei.pixel_counts * pixel_size.area
    perimeter = np.abs(np.roll(contours, -1, axis=1) - contours).sum(axis=1, dtype=float)
    return {
        "x_px": centre_x,
        "y_px": centre_y,
        "x_um": centre_x * pixel_size.x,
        "y_um": centre_y * pixel_size.y,
        "area_um2": area,
        "perimeter_um": perimeter,
        "major_axis_um": 4 * np.sqrt(middle + half_gap),
        "minor_axis_um": 4 * np.sqrt(middle - half_gap),
        "eccentricity": np.sqrt(2 * half_gap / (middle + half_gap)),
        "solidity": _solidity(contours[:, ::2]),
        "circularity": np.minimum(4 * np.pi * area / perimeter**2, 1),
        "orientation_deg": np.degrees(np.arctan2(-2 * xy, xx - yy) / 2),
    }


def touches_edge(nuclei: Nuclei, box: Box) -> np.ndarray:
    """Whether each nucleus has a pixel in the outermost rows or columns of `box`."""
    nucleus, y, x, length = nuclei.runs.T
    at_edge = (y <= box.top) | (y >= box.bottom - 1) | (x <= box.left) | (x + length >= box.right)
    return np.bincount(nucleus[at_edge], minlength=len(nuclei)) > 0


def _solidity(contours: np.ndarray) -> np.ndarray:
    """Each ring's area over that of its convex hull, which is what is left once no point bends inwards."""
    own_areas = np.abs(cross(contours, np.roll(contours, -1, axis=1)).sum(axis=1)) / 2
    areas, unfinished = np.zeros(len(contours)), np.arange(len(contours))
    points, sizes = contours.ravel(), np.full(len(contours), contours.shape[1])
    while len(unfinished):
        starts, following = np.cumsum(sizes) - sizes, next_in_ring(sizes)
        after = points[following]
        areas[unfinished] = np.add.reduceat(cross(points, after), starts) / 2
        sides, is_kept = after - points, np.empty(len(points), bool)
        is_kept[following] = cross(sides, sides[following]) >= 0
        kept = np.add.reduceat(is_kept, starts, dtype=np.intp)
        goes_on = (kept < sizes) & (kept >= 3)
        points, sizes, unfinished = points[is_kept & np.repeat(goes_on, sizes)], kept[goes_on], unfinished[goes_on]
    return own_areas / np.maximum(areas, own_areas + 1e-12)
