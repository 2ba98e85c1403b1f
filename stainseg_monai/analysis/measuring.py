"""Measure a tile's nuclei: the columns of `nuclei.csv`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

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
_DENSITY_STEP = 2.0**-16  # multiples of it add up exactly, in any order
_RING_UM = np.array([0.75, 1.25, 1.75, 2.25], np.float32)  # the ring is sampled at these distances from the contour

Coordinate = TypeVar("Coordinate", int, np.ndarray)


class Foreground(NamedTuple):
    """Flags the network's pixels in `window` that lie in any nucleus, also in one that another tile owns."""

    flags: np.ndarray
    window: Box
    grid: ModelGrid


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
        self._hematoxylin, self._eosin = (
            (np.rint(levels * weights / _DENSITY_STEP) * _DENSITY_STEP).astype(np.float32)
            for weights in (reference.hematoxylin_weights, reference.eosin_weights)
        )

    def measure(
        self,
        nuclei: Nuclei,
        model_rgb: np.ndarray,
        recolour: Callable[[np.ndarray], np.ndarray],
        window: Box,
        grid: ModelGrid,
        foreground: Foreground | None,
    ) -> Table:
        """Every column but `id` and `nearest_neighbour_um`, which depend on other tiles. Text is in object arrays.

        Args:
            nuclei: with their `smoothed` outlines.
            model_rgb: the H×W×3 uint8 pixels of `window`, on the network's `grid`. Stains are measured on these, so
                that they depend neither on the magnification nor on the outputs that were asked for.
            recolour: takes 1×N×3 of those pixels to the standard stain.
            window, grid: where `model_rgb` lies in the image.
            foreground: where nuclei lie. It may be None if there are none.
        """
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

        rows, columns, lengths, counts = _on_grid(nuclei, grid)
        ring_rows, ring_columns, is_free = self._ring(nuclei, foreground)
        width, (left, top, _, _) = model_rgb.shape[1], (cells * CELL for cells in grid.cells(window))
        in_nuclei = ranges((rows - top) * width + (columns - left), lengths)
        pixels = np.append(in_nuclei, ((ring_rows - top) * width + (ring_columns - left)) * is_free)
        colours = recolour(_colours_at(model_rgb, pixels))
        hematoxylin = _density(colours[:, : -is_free.size], self._hematoxylin)
        eosin = _density(colours[:, -is_free.size :], self._eosin).reshape(is_free.shape)

        starts = np.cumsum(counts) - counts
        mean, mean_square = (np.add.reduceat(power, starts) / counts for power in (hematoxylin, hematoxylin**2))
        with np.errstate(invalid="ignore"):
            ring_eosin = (eosin * is_free).sum(axis=1) / np.count_nonzero(is_free, axis=1)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        return table | {"hematoxylin": mean, "hematoxylin_sd": deviation, "ring_eosin": ring_eosin}

    def _ring(self, nuclei: Nuclei, foreground: Foreground) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The grid's row and column beyond each point of each contour, and whether it is between nuclei."""
        contours, (flags, window, grid) = nuclei.attributes["contour"], foreground
        tangents = np.roll(contours, -1, axis=1) - np.roll(contours, 1, axis=1)
        ring = contours - 1j * tangents * (np.resize(_RING_UM, contours.shape[1]) / (np.abs(tangents) + 1e-9))
        columns, rows = (
            _on_grid_from(centres * (CELL / side), um * (CELL / side / mpp))
            for um, centres, side, mpp in zip(
                (ring.real, ring.imag), nuclei.centroids, grid, self._pixel_size, strict=True
            )
        )
        left, top, right, bottom = map(_first_centre_from, window, (*grid, *grid))
        is_inside = (columns >= left) & (columns < right) & (rows >= top) & (rows < bottom)
        return rows, columns, is_inside & ~flags.take((rows - top) * flags.shape[1] + columns - left, mode="clip")


def _on_grid_from(origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The int32 rows or columns that lie at N×K float32 `offsets` from N `origins`, which float32 cannot hold."""
    fraction, whole = np.modf(origins[:, None])
    return np.floor(offsets + fraction.astype(np.float32)).astype(np.int32) + whole.astype(np.int32)


def _first_centre_from(edge: Coordinate, cell_px: int) -> Coordinate:
    """The first of the grid's rows or columns whose centre lies at or beyond an edge between the image's pixels."""
    return (2 * CELL * edge + (cell_px - 1)) // (2 * cell_px)


def _on_grid(nuclei: Nuclei, grid: ModelGrid) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Runs of the grid's pixels whose centres lie in the nuclei: row, column and length; and how many each has.

    Where the image is coarser than the grid, one row stands for each of its rows. A nucleus too small to hold any
    centre gets one pixel at its first run.
    """
    _, y, x, length = nuclei.runs.T
    rows = _first_centre_from(y, grid.y)
    holds_centres = _first_centre_from(y + 1, grid.y) > rows
    columns = _first_centre_from(x, grid.x)
    lengths = (_first_centre_from(x + length, grid.x) - columns) * holds_centres
    counts = np.add.reduceat(lengths, nuclei.run_starts)
    first = nuclei.run_starts[counts == 0]
    rows[first], columns[first], lengths[first] = y[first] * CELL // grid.y, x[first] * CELL // grid.x, 1
    return rows, columns, lengths, np.maximum(counts, 1)


def _colours_at(rgb: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """1×N×3, from flat indices. NumPy takes items of four bytes several times as fast as those of three."""
    packed = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view(np.uint32).take(pixels)
    return cv2.cvtColor(packed.view(np.uint8).reshape(1, -1, 4), cv2.COLOR_RGBA2RGB)


def _density(colours: np.ndarray, per_level: np.ndarray) -> np.ndarray:
    """One stain's optical density in 1×N×3 uint8 `colours`."""
    return cv2.transform(cv2.LUT(colours, per_level), np.ones((1, 3), np.float32)).reshape(-1)
