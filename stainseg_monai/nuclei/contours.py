"""Smooth contours, and the short polygons that stand for them in files.

A traced outline follows the pixels, so its length and shape depend on the pixel size. A contour is that outline
without its detail below about 3 µm, scaled to the area of the nucleus's pixels. Points are complex numbers, x + iy.
"""

import numpy as np
import shapely

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.instances import Nuclei, next_in_ring, ranges

CONTOUR_POINTS = 32
_DETAIL_UM = 3.0  # a ripple of this wavelength is halved
_TOLERANCE_PX = 0.27  # about so far may a polygon stray from the contour
_EVENNESS = 0.15  # gives straight stretches some vertices too
_MIN_VERTICES = 8
_STEPS_PER_UM = 1024  # lengths are summed in whole steps, so that no nucleus's rounding depends on another's
_ROUNDING_PX2 = 1e-6  # an area this small may be 0
STEPS_PER_PIXEL = 4  # quarters are short as text, and exact in the 32 bits that DICOM stores


def smoothed(nuclei: Nuclei, pixel_size: PixelSize, bounds: Box) -> Nuclei:
    """The same pixels with smooth outlines, which are valid polygons within `bounds`.

    The new attribute `contour` is N×32: each contour's points, in µm from the nucleus's centroid.
    """
    if not len(nuclei):
        return nuclei.with_attributes(contour=np.zeros((0, CONTOUR_POINTS), np.complex64))
    contours = _contours(nuclei, pixel_size)
    chosen = np.flatnonzero(_vertex_flags(contours, pixel_size.mean))
    points, sizes = contours.take(chosen), np.bincount(chosen // CONTOUR_POINTS)
    following, starts = next_in_ring(sizes), np.cumsum(sizes) - sizes
    # Cutting corners loses area, which this restores.
    scale = _scale_to(np.add.reduceat(cross(points, points.take(following)), starts), nuclei, pixel_size)
    vertices, from_centre = _in_image(points * np.repeat(scale, sizes), sizes, nuclei, pixel_size, bounds)
    # A ring that always advances around its centre cannot cross itself, so only the others need the full test.
    is_doubtful = np.minimum.reduceat(cross(from_centre, from_centre.take(following)), starts) < _ROUNDING_PX2
    outlines = _with_valid_rings(nuclei.with_rings(vertices, sizes), is_doubtful, traced=nuclei)
    return outlines.with_attributes(contour=contours)


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Twice the area of the triangle that two points form with the origin; positive if clockwise in the image."""
    return (first.conj() * second).imag


def sides_of(contours: np.ndarray) -> np.ndarray:
    """The step from each point of each row's ring to the next."""
    sides = np.empty(contours.shape, contours.dtype)
    np.subtract(contours.ravel()[1:], contours.ravel()[:-1], out=sides.ravel()[:-1])  # in one sweep over all rows
    sides[:, -1] = contours[:, 0] - contours[:, -1]
    return sides


def _contours(nuclei: Nuclei, pixel_size: PixelSize) -> np.ndarray:
    evenly_spaced, lengths = _resampled(nuclei, pixel_size)
    harmonics = np.fft.fftfreq(CONTOUR_POINTS, 1 / CONTOUR_POINTS).astype(np.float32)
    gain = 1 / (1 + harmonics**4 * ((_DETAIL_UM / lengths[:, None]) ** 4).astype(np.float32))
    contours = np.fft.ifft(np.fft.fft(evenly_spaced, norm="ortho") * gain, norm="ortho")
    return contours * _scale_to(cross(contours, sides_of(contours)).sum(axis=1), nuclei, pixel_size)[:, None]


def _resampled(nuclei: Nuclei, pixel_size: PixelSize) -> tuple[np.ndarray, np.ndarray]:
    """Points at equal distances along each outline, in µm from the centroid, and each outline's length in µm."""
    starts, sizes = nuclei.ring_starts, nuclei.ring_sizes
    lasts = starts + sizes - 1
    corners = nuclei.vertices.T.astype(np.float32)  # halves are exact
    sides = np.roll(corners, -1, axis=1) - corners
    sides[:, lasts] = corners[:, starts] - corners[:, lasts]
    steps = np.sqrt((sides[0] * (pixel_size.x * _STEPS_PER_UM)) ** 2 + (sides[1] * (pixel_size.y * _STEPS_PER_UM)) ** 2)
    steps = steps.astype(np.int32)
    lengths = np.add.reduceat(steps, starts, dtype=np.int32)

    # Where each side begins along its ring, counted in points. The sum starts again from 0 with each ring.
    restarting = np.roll(steps, 1)
    restarting[starts] -= np.roll(lengths, 1)
    restarting[0] = 0
    points_per_step = (CONTOUR_POINTS / lengths).astype(np.float32)
    begins = np.cumsum(restarting, dtype=np.int32).astype(np.float32) * np.repeat(points_per_step, sizes)
    # A point lies on the last side that begins at or before it.
    first_point = np.ceil(begins).astype(np.intp) + np.repeat(np.arange(len(nuclei)) * CONTOUR_POINTS, sizes)
    side = np.bincount(first_point, minlength=len(nuclei) * CONTOUR_POINTS).cumsum()[: len(nuclei) * CONTOUR_POINTS]
    side = side.reshape(len(nuclei), CONTOUR_POINTS) - 1
    share = np.arange(CONTOUR_POINTS, dtype=np.float32) - begins.take(side)
    share /= steps.take(side).astype(np.float32) * points_per_step[:, None]

    points = np.empty(side.shape, np.complex64)
    for axis, um in enumerate((points.real, points.imag)):
        origin = corners[axis, starts]
        from_origin = corners[axis].take(side) - origin[:, None] + sides[axis].take(side) * share
        um[:] = (from_origin + (origin - nuclei.centroids[axis]).astype(np.float32)[:, None]) * pixel_size[axis]
    return points, lengths / _STEPS_PER_UM


def _scale_to(double_areas: np.ndarray, nuclei: Nuclei, pixel_size: PixelSize) -> np.ndarray:
    """The factor that gives each shape the area of its nucleus's pixels. It is limited for shapes that are slivers."""
    wanted = 2 * nuclei.pixel_counts * pixel_size.area
    return np.sqrt(wanted / np.maximum(double_areas, wanted / 4)).astype(np.float32)


def _vertex_flags(contours: np.ndarray, mpp: float) -> np.ndarray:
    """Choose a polygon's vertices, which lie closer together where the contour bends more.

    A chord over an arc that turns by some angle strays from it by an eighth of its length times that angle. So the
    square root of length times angle, summed along the contour, measures how many vertices a stretch needs.
    """
    sides = sides_of(contours)
    bends = np.abs(sides - np.roll(sides, 1, axis=1))  # length times angle
    need = np.cumsum(np.sqrt((bends + _EVENNESS * bends.mean(axis=1, keepdims=True)) / (1 + _EVENNESS)), axis=1)
    count = np.maximum(np.rint(need[:, -1:] / np.float32(np.sqrt(8 * _TOLERANCE_PX * mpp))), _MIN_VERTICES)
    return np.diff((need * (count / need[:, -1:]) + 0.5).astype(np.int16), axis=1, prepend=np.int16(0)) > 0


def _in_image(
    points: np.ndarray, sizes: np.ndarray, nuclei: Nuclei, pixel_size: PixelSize, bounds: Box
) -> tuple[np.ndarray, np.ndarray]:
    """Round the polygons' points to vertices within `bounds`: as V×2 coordinates, and as pixels from the centroid."""
    vertices, from_centre = np.empty((len(points), 2)), np.empty(len(points), complex)
    for axis, (um, offsets) in enumerate(((points.real, from_centre.real), (points.imag, from_centre.imag))):
        centres = np.repeat(nuclei.centroids[axis], sizes)
        steps = np.rint((centres + um / pixel_size[axis]) * STEPS_PER_PIXEL) + 0.0  # the sum is never -0
        vertices[:, axis] = rounded = (steps / STEPS_PER_PIXEL).clip(bounds[axis], bounds[axis + 2])
        np.subtract(rounded, centres, out=offsets)
    return vertices, from_centre


def _with_valid_rings(outlines: Nuclei, is_doubtful: np.ndarray, traced: Nuclei) -> Nuclei:
    """Smoothing can cross the two sides of a thin neck. Such a nucleus keeps its traced outline."""
    is_invalid = is_doubtful.copy()
    is_invalid[is_doubtful] = ~shapely.is_valid(outlines.polygons(is_doubtful))
    if not is_invalid.any():
        return outlines
    mended = traced.vertices[ranges(traced.ring_starts[is_invalid], traced.ring_sizes[is_invalid])]
    starts, sizes = outlines.ring_starts.copy(), np.where(is_invalid, traced.ring_sizes, outlines.ring_sizes)
    starts[is_invalid] = len(outlines.vertices) + np.cumsum(sizes[is_invalid]) - sizes[is_invalid]
    return outlines.with_rings(np.concatenate([outlines.vertices, mended]).take(ranges(starts, sizes), axis=0), sizes)
