"""Each nucleus's place and shape."""

import numpy as np

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.contours import cross, sides_of
from stainseg_monai.nuclei.instances import Nuclei, next_in_ring

Table = dict[str, np.ndarray]


def measure_shapes(nuclei: Nuclei, pixel_size: PixelSize) -> Table:
    """Measure `smoothed` nuclei. The area and the moments are those of the pixels, and the rest of the contour.

    The axes and the orientation are those of the ellipse with the same second moments. The orientation is the major
    axis's angle to the x axis, from -90° to 90°, anticlockwise as the image is seen.
    """
    centre_x, centre_y = nuclei.centroids
    xx, yy, xy = _second_moments(nuclei)
    xx, yy, xy = xx * pixel_size.x**2, yy * pixel_size.y**2, xy * pixel_size.area
    middle, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)

    contours, area = nuclei.attributes["contour"], nuclei.pixel_counts * pixel_size.area
    sides = sides_of(contours)
    perimeter = np.abs(sides).sum(axis=1).astype(float)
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
        "solidity": _solidity(contours, sides),
        "circularity": np.minimum(4 * np.pi * area / perimeter**2, 1),
        "orientation_deg": np.degrees(np.arctan2(-2 * xy, xx - yy) / 2),
    }


def _second_moments(nuclei: Nuclei) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means of x², y² and xy over each nucleus's square pixels, about its centroid."""
    _, y, x, length = nuclei.runs.T
    starts, length = nuclei.run_starts, length.astype(float)
    heights = np.diff(starts, append=len(length))
    dx = x + length / 2 - np.repeat(nuclei.centroids[0], heights)
    dy = y - np.repeat(nuclei.centroids[1] - 0.5, heights)
    per_pixel = dx * dx + length * length / 12, dy * dy + 1 / 12, dx * dy
    xx, yy, xy = (np.add.reduceat(moment * length, starts) / nuclei.pixel_counts for moment in per_pixel)
    return xx, yy, xy


def touches_edge(nuclei: Nuclei, box: Box) -> np.ndarray:
    """Whether each nucleus has a pixel in the outermost rows or columns of `box`."""
    nucleus, y, x, length = nuclei.runs.T
    at_edge = (y <= box.top) | (y >= box.bottom - 1) | (x <= box.left) | (x + length >= box.right)
    return np.bincount(nucleus[at_edge], minlength=len(nuclei)) > 0


def _solidity(contours: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Each ring's area over that of its convex hull, which is what is left once no point bends inwards."""
    is_kept = cross(np.roll(sides, 1, axis=1), sides) >= 0
    own_areas, sizes = np.abs(cross(contours, sides).sum(axis=1)).astype(float), np.count_nonzero(is_kept, axis=1)
    hull_areas, goes_on = own_areas.copy(), (sizes < contours.shape[1]) & (sizes >= 3)
    points, sizes, unfinished = (
        contours.compress((is_kept & goes_on[:, None]).ravel()),
        sizes[goes_on],
        np.flatnonzero(goes_on),
    )
    while len(unfinished):
        starts, following = np.cumsum(sizes) - sizes, next_in_ring(sizes)
        after = points.take(following)
        hull_areas[unfinished] = np.add.reduceat(cross(points, after), starts)
        sides, is_kept = after - points, np.empty(len(points), bool)
        is_kept[following] = cross(sides, sides.take(following)) >= 0
        kept = np.add.reduceat(is_kept, starts, dtype=np.intp)
        goes_on = (kept < sizes) & (kept >= 3)
        points, sizes, unfinished = (
            points.compress(is_kept & np.repeat(goes_on, sizes)),
            kept[goes_on],
            unfinished[goes_on],
        )
    return np.maximum(own_areas, 1e-12) / np.maximum(np.maximum(hull_areas, own_areas), 1e-12)
