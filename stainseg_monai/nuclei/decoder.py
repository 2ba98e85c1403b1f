"""From a network's maps to separate nuclei."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stainseg_monai.core.geometry import CELL, Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.core.model_spec import ModelSpec
from stainseg_monai.nuclei.assignment import (
    TYPE_STRIDE,
    Assignment,
    find_seeds,
    foreground_levels,
    label_pixels,
    mean_type_probabilities,
)
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.outlines import trace_runs
from stainseg_monai.nuclei.runs import Runs
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND, OFFSET_X, OFFSET_Y


def logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


@dataclass(frozen=True)
class Placement:
    """Where a network's maps lie in an image, and where in them nuclei may be.

    Args:
        grid: the network's grid over the image.
        pixel_size: the image's µm per pixel.
        window: the box of the image that the maps cover. It starts on a corner of the grid's cells.
        tissue: a flag for each cell of the window. A seed must lie in or beside a flagged cell.
        interior: only nuclei whose seed lies in this box are kept; by default the whole window.
        rejects: takes the rows and columns of seeds in the maps, and flags those to drop, such as seeds in ink.
    """

    grid: ModelGrid
    pixel_size: PixelSize
    window: Box
    tissue: np.ndarray
    interior: Box | None = None
    rejects: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    def keeps(self, seed_y: np.ndarray, seed_x: np.ndarray) -> np.ndarray:
        """Whether each seed, given by its row and column in the maps, lies in the interior and is not rejected."""
        grid, window, interior = self.grid, self.window, self.interior or self.window
        # Seeds in the mirrored margin belong to the image's last pixels.
        x = np.minimum((2 * seed_x + 1) * grid.x // (2 * CELL) + window.left, window.right - 1)
        y = np.minimum((2 * seed_y + 1) * grid.y // (2 * CELL) + window.top, window.bottom - 1)
        is_kept = (x >= interior.left) & (x < interior.right) & (y >= interior.top) & (y < interior.bottom)
        return is_kept & ~self.rejects(seed_y, seed_x) if self.rejects and is_kept.any() else is_kept


@dataclass(frozen=True)
class Decoder:
    """Peaks of the centre map are seeds, and each foreground pixel joins the seed nearest to where it points.

    The thresholds travel with the weights, in the bundle's metadata. Lengths are in the network's pixels.

    Args:
        foreground: the probability above which a pixel belongs to a nucleus.
        centre: the probability above which a peak is a seed.
        seed_radius_px: a seed is the highest point within this distance.
        reach_px: a pixel joins no seed that is further than this from where it points.
        min_area_um2: smaller nuclei are dropped.
        type_channels: the channels of the maps that hold the types' logits.
    """

    foreground: float = 0.5
    centre: float = 0.2
    seed_radius_px: int = 2
    reach_px: float = 6.0
    min_area_um2: float = 3.0
    type_channels: Sequence[int] = ()

    @classmethod
    def from_spec(cls, spec: ModelSpec, **thresholds: Any) -> "Decoder":
        """The model's own decoder, with any `thresholds` in place of its own."""
        return cls(**{**spec.thresholds, **thresholds}, type_channels=spec.type_channels)

    def decode(self, maps: np.ndarray, placement: Placement) -> Nuclei:
        """The nuclei in a network's C×H×W float32 output, in the image's coordinates."""
        return self.outline(self.assign(maps, placement.tissue), placement)

    def assign(self, maps: np.ndarray, tissue: np.ndarray) -> Assignment:
        """The first half of `decode`, which a GPU can take over. `tissue` is that of the `Placement`."""
        foreground = foreground_levels(maps[FOREGROUND], logit(self.foreground))
        seeds = find_seeds(maps[CENTRE], logit(self.centre), self.seed_radius_px, tissue)
        labels = label_pixels(maps[OFFSET_X], maps[OFFSET_Y], *seeds, self.reach_px)
        types = np.zeros((len(self.type_channels), len(seeds[0])))
        if types.size:
            logits = np.stack([maps[channel][::TYPE_STRIDE, ::TYPE_STRIDE] for channel in self.type_channels])
            types = mean_type_probabilities(logits, labels, foreground, *seeds)
        return Assignment(*seeds, maps[CENTRE][seeds], types, labels, foreground)

    def outline(self, assignment: Assignment, placement: Placement) -> Nuclei:
        """The second half of `decode`: trace the nuclei that the placement keeps, on the image's pixels."""
        is_kept = placement.keeps(assignment.seed_y, assignment.seed_x)
        if not is_kept.any():
            return Nuclei.none()
        is_wanted = np.append(False, is_kept)
        runs = Runs.of_maps(assignment.labels, assignment.foreground, is_wanted, placement.grid, placement.window)
        nuclei, labels = trace_runs(runs, self.min_area_um2 / placement.pixel_size.area)
        logits = assignment.centre_logits[labels - 1].astype(np.float64)
        nuclei = nuclei.with_attributes(confidence=1 / (1 + np.exp(-logits)))
        if (shares := assignment.type_probabilities[:, labels - 1]).size:
            nuclei = nuclei.with_attributes(type=shares.argmax(axis=0), type_confidence=shares.max(axis=0))
        return nuclei
