"""The base of all outputs, which are written as the tiles stream past, and the outputs that are images."""

from pathlib import Path
from typing import Any

import numpy as np

from stainseg_monai.analysis.results import Rows, TileResult
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.pyramid import PyramidWriter, TilePyramid
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.stain.colour_map import ColourMap, lattice

MAX_LOSSLESS_PIXELS = 4096**2
MAX_NIFTI_PIXELS = 8192**2


class Sink:
    """Writes one file into `folder`. Subclasses override the steps that they need.

    `encode` and `encode_rows` do the work. They run in parallel, perhaps on a copy of the sink in another process, so
    they change nothing and return something small that can be pickled. `add` and `add_rows` get that in order, in the
    process that writes the file. All workers wait for those two, so they should only append and add up.

    Args:
        folder: where the file goes, or None for a worker's copy, which only encodes.
        analysis: the slide's analysis.
    """

    file_name: str
    needs_every_tile = True  # even those outside the region
    needs_measures = False  # whether it reads `TileResult.table`
    needs_rows = False  # whether `encode_rows` and `add_rows` are to be called

    def __init__(self, folder: Path | None, analysis: SlideAnalysis) -> None:
        self.analysis, self.bounds = analysis, analysis.slide.bounds
        self.prepare()
        if folder is not None:
            self.path = folder / self.file_name
            self.start()

    def prepare(self) -> None:
        """Set up what encoding needs."""

    def start(self) -> None:
        """Open files and set up running totals."""

    def add_unordered(self, tile: TileResult) -> None:
        """Called on the workers' threads."""

    def encode(self, tile: TileResult) -> Any:
        """What `add` needs of a tile."""
        return tile if type(self).add is not Sink.add else None

    def add(self, part: Any, first_id: int, /) -> None:
        """Take what `encode` made of the next tile, row by row. Its nuclei have ids from `first_id`."""

    def encode_rows(self, rows: Rows) -> Any:
        """What `add_rows` needs of a tile's rows, which are complete about one row of tiles later."""
        return rows

    def add_rows(self, part: Any, /) -> None:
        """Take what `encode_rows` made of the next rows, in order of id."""

    def finish(self, summary: dict[str, Any]) -> None:
        """Complete the file."""

    def close(self) -> None:
        """Let go of open files, finished or not."""


class NormalizedSink(Sink):
    file_name = "normalized.ome.tif"
    _writer: TilePyramid

    def start(self) -> None:
        lossy = self.bounds.area > MAX_LOSSLESS_PIXELS
        self._writer = PyramidWriter(self.path, self.bounds, self.analysis.pixel_size, colour=True, lossy=lossy)

    def add_unordered(self, tile: TileResult) -> None:
        self._writer.write(tile.interior, tile.normalized[tile.interior.within(tile.window)])

    def finish(self, summary: dict[str, Any]) -> None:
        self._writer.finish()

    def close(self) -> None:
        self._writer.close()


class LabelsSink(Sink):
    """An interior is painted once no later tile's nuclei can reach into it."""

    file_name = "labels.ome.tif"

    def start(self) -> None:
        self._writer = PyramidWriter(self.path, self.bounds, self.analysis.pixel_size, colour=False)
        self._waiting: list[Box] = []
        self._nearby: list[tuple[Box, Nuclei, int]] = []

    def add(self, tile: TileResult, first_id: int) -> None:
        self._paint_above(tile.window.top)
        self._waiting.append(tile.interior)
        self._nearby.append((tile.window, tile.nuclei, first_id))

    def finish(self, summary: dict[str, Any]) -> None:
        self._paint_above(self.bounds.bottom)
        self._writer.finish()

    def close(self) -> None:
        self._writer.close()

    def _paint_above(self, row: int) -> None:
        while self._waiting and self._waiting[0].bottom <= row:
            interior = self._waiting.pop(0)
            self._nearby = [entry for entry in self._nearby if entry[0].bottom > interior.top]
            canvas = np.zeros(interior.shape, np.int32)
            for window, nuclei, first_id in self._nearby:
                if window.clip(interior).area:
                    nuclei.paint(canvas, interior, first_id)
            self._writer.write(interior, canvas)


def write_nifti(path: Path, labels: np.ndarray, pixel_size: PixelSize, unit: str = "micron") -> None:
    """Store H×W ids indexed (x, y), so that ITK lays them over the image the right way up."""
    import nibabel

    # NIfTI's x and y run the other way from ITK's, in which an ordinary picture has no rotation.
    image = nibabel.Nifti1Image(labels.T, np.diag([-pixel_size.x, -pixel_size.y, 1, 1]))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)


class NiftiSink(Sink):
    file_name = "labels.nii.gz"

    def start(self) -> None:
        if self.bounds.area > MAX_NIFTI_PIXELS:
            raise StainsegError(
                f"{self.analysis.slide.name}: NIfTI output is for tiles of up to {MAX_NIFTI_PIXELS // 10**6} "
                "megapixels; ask for the output 'labels' instead"
            )
        self._labels = np.zeros(self.bounds.shape, np.int32)

    def add(self, tile: TileResult, first_id: int) -> None:
        tile.nuclei.paint(self._labels, self.bounds, first_id)

    def finish(self, summary: dict[str, Any]) -> None:
        write_nifti(self.path, self._labels, self.analysis.pixel_size)


class CubeSink(Sink):
    file_name = "colour_map.cube"
    needs_every_tile = False

    def start(self) -> None:
        if self.analysis.analyzer.normalizer.is_generator:
            raise StainsegError("a generator is no colour map; leave out the output 'cube', or name another normalizer")

    def finish(self, summary: dict[str, Any]) -> None:
        self.path.write_bytes((self.analysis.stain.colour_map or ColourMap(lattice())).to_cube())
