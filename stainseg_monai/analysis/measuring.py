"""Measure a tile's nuclei: the columns of `nuclei.csv`."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.core.geometry import CELL, Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.annotations.regions import Region
from stainseg_monai.nuclei.instances import Nuclei, ranges
from stainseg_monai.nuclei.measurements import Table, measure_shapes, touches_edge
from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.reference import Reference

# Scripts may rely on the places of the columns, so new ones go last.
COLUMNS = (
    *("id", "x_px", "y_px", "area_um2", "perimeter_um", "major_axis_um", "minor_axis_um", "eccentricity"),
    *("hematoxylin", "confidence", "type", "type_confidence", "region", "on_border", "x_um", "y_um", "solidity"),
    *("circularity", "orientation_deg", "hematoxylin_sd", "ring_eosin", "nearest_neighbour_um"),
)
_TEXTURE_UM = 0.5
_RING_UM = np.array([0.75, 1.25, 1.75, 2.25], np.float32)  # the ring is sampled at these distances from the contour


class Foreground(NamedTuple):
    """Flags the network's pixels that lie in any nucleus, also in one that another tile owns."""

    flags: np.ndarray
    window: Box
    grid: ModelGrid

    def is_free(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether each point, in image pixels from the window's corner, lies in the window but in no nucleus."""
        inside = (x >= 0) & (x < self.window.width) & (y >= 0) & (y < self.window.height)
        rows, columns = (y * (CELL / self.grid.y)).astype(np.int32), (x * (CELL / self.grid.x)).astype(np.int32)
        return inside & ~self.flags.take(rows * self.flags.shape[1] + columns, mode="clip")


class Measurer:
    """Measures the nuclei of one slide.

    Args:
        pixel_size: the slide's µm per pixel.
        scanned: the part of the slide that has pixels. A nucleus at its edge is cut off.
        types: the names of the model's types.
        region: names the part that each nucleus lies in.
        reference: the stain after normalization, which is separated into hematoxylin and eosin.
        glass: the colour of the slide where nothing absorbs.
    """

    def __init__(
        self,
        pixel_size: PixelSize,
        scanned: Box,
        types: Sequence[str],
        region: Region | None,
        reference: Reference,
        glass: np.ndarray,
    ) -> None:
        self._pixel_size, self._scanned, self._region = pixel_size, scanned, region
        self._type_names = np.array(types or [""], object)
        self._region_names = np.array([*(part.name for part in region.parts), ""] if region else [""], object)
        # 256×1×3: what each level of each channel adds to the stain's density.
        levels = to_density(np.arange(256)[:, None, None], glass)
        self._hematoxylin = (levels * reference.hematoxylin_weights).astype(np.float32)
        self._eosin = (levels * reference.eosin_weights).astype(np.float32)

    def __call__(self, nuclei: Nuclei, normalized: np.ndarray, window: Box, foreground: Foreground | None) -> Table:
        """Every column but `id` and `nearest_neighbour_um`, which depend on other tiles. Text is in object arrays."""
        table = measure_shapes(nuclei, self._pixel_size)
        parts = self._region.first_part(*nuclei.centroids) if self._region else np.zeros(len(nuclei), np.intp)
        table |= {
            "confidence": nuclei["confidence"].astype(float),
            "type": self._type_names[nuclei.types],
            "type_confidence": nuclei.attributes.get("type_confidence", np.full(len(nuclei), np.nan)),
            "region": self._region_names[parts],
            "on_border": touches_edge(nuclei, self._scanned),
        }
        if not (len(nuclei) and foreground):
            return table | {name: np.zeros(0) for name in ("hematoxylin", "hematoxylin_sd", "ring_eosin")}
        hematoxylin = _density(normalized, nuclei.pixels(window), self._hematoxylin)
        # Finer pixels show more texture, so the spread is always taken over blocks of about the same size.
        side = round(_TEXTURE_UM / self._pixel_size.mean)
        blocks = self._block_hematoxylin(nuclei, normalized, window, side) if side > 1 else None
        return table | {
            "hematoxylin": nuclei.mean(hematoxylin),
            "hematoxylin_sd": _deviations(*blocks or (hematoxylin, nuclei.pixel_counts)),
            "ring_eosin": self._ring_eosin(nuclei, normalized, window, foreground),
        }

    def _block_hematoxylin(
        self, nuclei: Nuclei, normalized: np.ndarray, window: Box, side: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The density in each nucleus's blocks of `side`² pixels, one nucleus after another, and how many each has."""
        blocks = Box(*(-(-edge // side) for edge in window[:2]), *(edge // side for edge in window[2:]))
        if not blocks.area:
            return None
        whole_blocks = normalized[Box(*(edge * side for edge in blocks)).within(window)]
        averaged = cv2.resize(whole_blocks, (blocks.width, blocks.height), interpolation=cv2.INTER_AREA)
        # A block belongs to the nucleus that has its first pixel.
        rows = nuclei.runs[:, 1]
        nucleus, y, x, length = nuclei.runs.compress((rows % side == 0) & (rows < blocks.bottom * side), axis=0).T
        first, last = (np.minimum(-(-edge // side), blocks.right) for edge in (x, x + length))
        pixels = ranges((y // side - blocks.top) * blocks.width + first - blocks.left, last - first)
        return _density(averaged, pixels, self._hematoxylin), np.bincount(nucleus, last - first, len(nuclei)).astype(
            np.intp
        )

    def _ring_eosin(self, nuclei: Nuclei, normalized: np.ndarray, window: Box, foreground: Foreground) -> np.ndarray:
        """The mean over one sample beyond each point of the contour, but for those that fall in other nuclei."""
        contours = nuclei.attributes["contour"]
        tangents = np.roll(contours, -1, axis=1) - np.roll(contours, 1, axis=1)
        ring = contours - 1j * tangents * (np.resize(_RING_UM, contours.shape[1]) / (np.abs(tangents) + 1e-9))
        x = ring.real / self._pixel_size.x + (nuclei.centroids[0] - foreground.window.left)[:, None]
        y = ring.imag / self._pixel_size.y + (nuclei.centroids[1] - foreground.window.top)[:, None]
        is_free = foreground.is_free(x, y)
        rows, columns = foreground.window.within(window)
        pixels = (y.astype(np.intp) + rows.start) * window.width + x.astype(np.intp) + columns.start
        eosin = _density(normalized, (pixels * is_free).ravel(), self._eosin).reshape(ring.shape)
        with np.errstate(invalid="ignore"):
            return (eosin * is_free).sum(axis=1) / is_free.sum(axis=1)


def _deviations(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The standard deviation of each consecutive group of `counts` values; 0 for an empty group."""
    deviations, is_filled = np.zeros(len(counts)), counts > 0
    starts = (np.cumsum(counts) - counts)[is_filled]
    mean, mean_square = (np.add.reduceat(power, starts) / counts[is_filled] for power in (values, values**2))
    deviations[is_filled] = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return deviations


def _density(rgb: np.ndarray, pixels: np.ndarray, per_level: np.ndarray) -> np.ndarray:
    """One stain's optical density at the flat indices `pixels` of an H×W×3 image."""
    if not len(pixels):
        return np.zeros(0, np.float32)
    per_channel = cv2.LUT(rgb.reshape(-1, 3).take(pixels, axis=0)[None], per_level)
    return cv2.transform(per_channel, np.ones((1, 3))).reshape(-1)
