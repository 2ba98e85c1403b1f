"""Smooth contours, and the short polygons that stand for them in files.

A traced outline follows the pixels, so its length and shape depend on the pixel size. A contour is that outline
without its detail below about 3 µm, scaled to the area of the nucleus's pixels. Points are complex numbers, x + iy.
"""

from dataclasses import replace

import numpy as np
import shapely

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.instances import Nuclei, ranges

CONTOUR_POINTS = 48
_DETAIL_UM = 3.0  # a ripple of this wavelength is halved
_TOLERANCE_PX = 0.27  # about so far may a polygon stray from the contour
_EVENNESS = 0.15  # gives straight stretches some vertices too
_MIN_VERTICES = 8
_STEPS_PER_PIXEL = 4  # quarters are short as text, and exact in the 32 bits that DICOM stores


def smoothed(nuclei: Nuclei, pixel_size: PixelSize, bounds: Box) -> Nuclei:
    """The same pixels with smooth outlines, which are valid polygons within `bounds`.

    The new attribute `contour` is N×48: each contour's points, in µm from the nucleus's centroid.
    """
    if not len(nuclei):
        return nuclei.with_attributes(contour=np.zeros((0, CONTOUR_POINTS), np.complex64))
    contours = _contours(nuclei, pixel_size)
    is_vertex = _vertex_flags(contours, pixel_size.mean)
    sizes = is_vertex.sum(axis=1)
    points = contours[is_vertex]
    outlines = replace(nuclei, ring_sizes=sizes)
    # Cutting corners loses area, which this restores.
    scale = _scale_to(
        np.add.reduceat(cross(points, points[outlines.following]), outlines.ring_starts), nuclei, pixel_size
    )
    centres = np.repeat(np.column_stack(nuclei.centroids), sizes, axis=0)
    vertices = centres + np.column_stack([points.real, points.imag]) * np.repeat(scale, sizes)[:, None] / pixel_size
    vertices = (np.rint(vertices * _STEPS_PER_PIXEL) / _STEPS_PER_PIXEL + 0.0).clip(bounds[:2], bounds[2:])
    outlines = replace(outlines, vertices=vertices)
    return _with_valid_rings(outlines, centres, traced=nuclei).with_attributes(contour=contours)


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Twice the area of the triangle that two points form with the origin; positive if clockwise in the image."""
    return first.real * second.imag - first.imag * second.real


def _contours(nuclei: Nuclei, pixel_size: PixelSize) -> np.ndarray:
    from_centre = nuclei.vertices - np.repeat(np.column_stack(nuclei.centroids), nuclei.ring_sizes, axis=0)
    points = (from_centre * pixel_size).view(complex)[nuclei.closed_order, 0]
    travelled = np.concatenate([[0], np.cumsum(np.abs(np.diff(points)))])
    firsts = nuclei.ring_starts + np.arange(len(nuclei))
    start, length = travelled[firsts, None], (travelled[firsts + nuclei.ring_sizes] - travelled[firsts])[:, None]
    evenly_spaced = np.interp(start + length * (np.arange(CONTOUR_POINTS) / CONTOUR_POINTS), travelled, points)

    harmonics = np.fft.fftfreq(CONTOUR_POINTS, 1 / CONTOUR_POINTS).astype(np.float32)
    gain = 1 / (1 + harmonics**4 * ((_DETAIL_UM / length) ** 4).astype(np.float32))
    contours = np.fft.ifft(np.fft.fft(evenly_spaced.astype(np.complex64)) * gain)
    scale = _scale_to(cross(contours, np.roll(contours, -1, axis=1)).sum(axis=1), nuclei, pixel_size)
    return contours * scale.astype(np.float32)[:, None]


def _scale_to(double_areas: np.ndarray, nuclei: Nuclei, pixel_size: PixelSize) -> np.ndarray:
    """The factor that gives each shape the area of its nucleus's pixels. It is limited for shapes that are slivers."""
    wanted = 2 * nuclei.pixel_counts * pixel_size.area
    return np.sqrt(wanted / np.maximum(double_areas, wanted / 4))


def _vertex_flags(contours: np.ndarray, mpp: float) -> np.ndarray:
    """Choose a polygon's vertices, which lie closer together where the contour bends more.

    A chord over an arc that turns by some angle strays from it by an eighth of its length times that angle. So the
    square root of length times angle, summed along the contour, measures how many vertices a stretch needs.
    """
    sides = np.roll(contours, -1, axis=1) - contours
    bends = np.abs(sides - np.roll(sides, 1, axis=1))  # length times angle
    need = np.cumsum(np.sqrt((bends + _EVENNESS * bends.mean(axis=1, keepdims=True)) / (1 + _EVENNESS)), axis=1)
    count = np.maximum(np.rint(need[:, -1:] / np.float32(np.sqrt(8 * _TOLERANCE_PX * mpp))), _MIN_VERTICES)
    return np.diff((need * (count / need[:, -1:]) + 0.5).astype(np.int16), axis=1, prepend=np.int16(0)) > 0


def _with_valid_rings(outlines: Nuclei, centres: np.ndarray, traced: Nuclei) -> Nuclei:
    """Smoothing can cross the two sides of a thin neck. Such a nucleus keeps its traced outline."""
    points = (outlines.vertices - centres).view(complex)[:, 0]
    # A ring that always advances around its centre cannot cross itself, so only the others need the full test.
    is_doubtful = np.minimum.reduceat(cross(points, points[outlines.following]), outlines.ring_starts) <= 0
    is_invalid = is_doubtful.copy()
    is_invalid[is_doubtful] = ~shapely.is_valid(outlines.polygons(is_doubtful))
    if not is_invalid.any():
        return outlines
    starts = np.where(is_invalid, traced.ring_starts + len(outlines.vertices), outlines.ring_starts)
    sizes = np.where(is_invalid, traced.ring_sizes, outlines.ring_sizes)
    vertices = np.concatenate([outlines.vertices, traced.vertices])[ranges(starts, sizes)]
    return replace(outlines, vertices=vertices, ring_sizes=sizes)
