"""What a summary says of an image's stain, ink and coverage, and the picture of its tissue."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from PIL import Image

from stainseg_monai.analysis.cover import Cover
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.scale_check import contradicts_pixel_size
from stainseg_monai.core.geometry import Box
from stainseg_monai.stain import flags
from stainseg_monai.stain.density import TYPICAL_STAINS, unit_rows
from stainseg_monai.stain.methods import METHODS
from stainseg_monai.stain.survey import EXCLUDED

# Nearly every slide has a few cells that are left out. Those are measured, but raise no flag.
_MIN_FLAGGED_MM2, _MIN_FLAGGED_SHARE = 0.0009, 0.01
_STROKE_MM2 = 0.05


class QualitySink(Sink):
    """Part of every run. It writes no file, but adds to the summary, so it must finish first."""

    file_name = ""
    needs_every_tile = False

    def start(self) -> None:
        self._excluded_mm2: Counter[str] = Counter()
        self._tissue_mm2 = self._searched_mm2 = 0.0

    def encode(self, tile: TileResult) -> Cover:
        return tile.cover._replace(kinds=np.zeros((0, 0), np.uint8))

    def add(self, cover: Cover, first_id: int) -> None:
        self._excluded_mm2.update(cover.excluded_mm2)
        self._tissue_mm2 += cover.tissue_mm2
        self._searched_mm2 += cover.searched_mm2

    def finish(self, summary: dict[str, Any]) -> None:
        sample, excluded = self.analysis.sample, self._excluded_mm2
        summary["notes"] += self._notes(summary["nuclei"])
        notable_mm2 = max(_MIN_FLAGGED_MM2, _MIN_FLAGGED_SHARE * (self._tissue_mm2 + excluded.total()))
        raised = {
            flags.BLUR: excluded["blur"] >= notable_mm2,
            flags.FOLD: excluded["fold"] >= notable_mm2,
            flags.PEN: excluded["ink"] >= min(notable_mm2, _STROKE_MM2),
            flags.SCALE: contradicts_pixel_size(
                self.analysis, summary["nuclei"], summary["measures"]["area_um2_median"]
            ),
            flags.NO_H_AND_E: sample.is_blank,
        }
        summary["flags"] = [name for name in flags.FLAGS if raised.get(name)]
        summary["quality"] = {
            "is_h_and_e": not sample.is_blank,
            "tissue_colour_lab": None if sample.is_blank else sample.mean_lab.round(2).tolist(),
            "glass_rgb": sample.glass.round().astype(int).tolist(),
            **{f"{reason}_mm2": round(float(excluded[reason]), 6) for reason in EXCLUDED},
            "searched_mm2": round(self._searched_mm2, 6),
        }

    def _notes(self, nuclei: int) -> Iterator[str]:
        sample, method = self.analysis.sample, self.analysis.analyzer.normalizer.name
        if sample.is_blank:
            yield "Too little H&E was found to fit a stain to."
            if nuclei:
                yield "The model knows H&E alone, so do not rely on the nuclei that it found here."
        elif method in METHODS:
            stains = sample.described(method).get("stains", np.zeros(3))
            if np.isclose(stains, unit_rows(TYPICAL_STAINS)).all(axis=1).any():
                yield "The image does not show two distinct stains, so a typical hue stood in for one or both."


class TissueSink(Sink):
    """One pixel for each cell of the network's grid, whose grey level is the cell's kind in `stain.survey`."""

    file_name = "tissue.png"
    needs_every_tile = False

    def start(self) -> None:
        self._whole = self.analysis.grid.cells(self.bounds)
        self._mask = np.zeros(self._whole.shape, np.uint8)

    def encode(self, tile: TileResult) -> tuple[Box, np.ndarray]:
        interior, window = self.analysis.grid.cells(tile.interior), self.analysis.grid.cells(tile.window)
        return interior, tile.cover.kinds[interior.within(window)]

    def add(self, cells_and_kinds: tuple[Box, np.ndarray], first_id: int) -> None:
        cells, kinds = cells_and_kinds
        self._mask[cells.within(self._whole)] = kinds

    def finish(self, summary: dict[str, Any]) -> None:
        # The last cells overhang the image; cut that off, so that the picture lies exactly over it.
        scale = np.divide(self.bounds[2:], np.multiply(self.analysis.grid, self._whole[2:]))
        warp = np.column_stack([np.diag(scale), (scale - 1) / 2])
        sampling = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        fitted = cv2.warpAffine(self._mask, warp, self._whole[2:], flags=sampling)
        Image.fromarray(fitted).save(self.path)
