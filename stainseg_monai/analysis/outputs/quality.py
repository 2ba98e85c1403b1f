"""What a summary says of an image's stain, ink and coverage, and the picture of its tissue."""

from typing import Any

import cv2
import numpy as np
from PIL import Image

from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.stain import flags
from stainseg_monai.stain.density import TYPICAL_STAINS, unit_rows
from stainseg_monai.stain.methods import METHODS


class QualitySink(Sink):
    """Part of every run. It writes no file, but adds to the summary, so it must finish first."""

    file_name = ""
    needs_every_tile = False

    def start(self) -> None:
        self._ink_mm2 = self._searched_mm2 = 0.0

    def add(self, tile: TileResult, first_id: int) -> None:
        self._ink_mm2 += tile.cover.ink_mm2
        self._searched_mm2 += tile.cover.searched_mm2

    def finish(self, summary: dict[str, Any]) -> None:
        sample, method, notes = self.analysis.sample, self.analysis.analyzer.normalizer, summary["notes"]
        if sample.is_blank:
            notes.append("Too little H&E was found to fit a stain to.")
            if summary["nuclei"]:
                notes.append("The model knows H&E alone, so do not rely on the nuclei that it found here.")
        stains = sample.described(method).get("stains") if method in METHODS and not sample.is_blank else None
        if stains is not None and np.isclose(stains, unit_rows(TYPICAL_STAINS)).all(axis=1).any():
            notes.append("The image does not show two distinct stains, so a typical hue stood in for one or both.")
        raised = {flags.PEN: self._ink_mm2 > 0, flags.NO_H_AND_E: sample.is_blank}
        summary["flags"] = [name for name in flags.FLAGS if raised.get(name)]
        summary["quality"] = {
            "is_h_and_e": not sample.is_blank,
            "tissue_colour_lab": None if sample.is_blank else sample.mean_lab.round(2).tolist(),
            "ink_mm2": round(self._ink_mm2, 6),
            "searched_mm2": round(self._searched_mm2, 6),
        }


class TissueSink(Sink):
    """One pixel for each cell of the network's grid."""

    file_name = "tissue.png"
    needs_every_tile = False

    def start(self) -> None:
        self._whole = self.analysis.cells(self.bounds)
        self._mask = np.zeros(self._whole.shape, bool)

    def add(self, tile: TileResult, first_id: int) -> None:
        core, window = self.analysis.cells(tile.core), self.analysis.cells(tile.window)
        self._mask[core.within(self._whole)] = tile.cover.tissue[core.within(window)]

    def finish(self, summary: dict[str, Any]) -> None:
        # The last cells overhang the image; cut that off, so that the picture lies exactly over it.
        scale = np.divide(self.bounds[2:], np.multiply(self.analysis.grid, self._whole[2:]))
        warp = np.column_stack([np.diag(scale), (scale - 1) / 2])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        fitted = cv2.warpAffine(self._mask.view(np.uint8), warp, self._whole[2:], flags=flags)
        Image.fromarray(fitted * 255).save(self.path)
