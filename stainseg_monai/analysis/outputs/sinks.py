"""The output files, each written as the tiles stream past."""

from pathlib import Path
from typing import Any

import numpy as np
import orjson

from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.pyramid import PyramidWriter, TilePyramid
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.stain.colour_map import ColourMap, lattice

MAX_LOSSLESS_PIXELS = 4096**2
MAX_NIFTI_PIXELS = 8192**2


class Sink:
    file_name: str
    needs_every_tile = True  # even those outside the region

    def __init__(self, folder: Path, analysis: SlideAnalysis) -> None:
        self.path, self.analysis, self.bounds = folder / self.file_name, analysis, analysis.slide.bounds
        self.start()

    def start(self) -> None:
        """Open files and set up state."""

    def add_unordered(self, tile: TileResult) -> None:
        """Called on the workers' threads."""

    def add(self, tile: TileResult, first_id: int) -> None:
        """Called on one thread, row by row."""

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
            canvas = np.zeros(interior.shape, np.uint32)
            for window, nuclei, first_id in self._nearby:
                if window.clip(interior).area:
                    nuclei.paint(canvas, interior, first_id)
            self._writer.write(interior, canvas)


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
        import nibabel

        image = nibabel.Nifti1Image(self._labels.T, np.diag([*self.analysis.pixel_size, 1, 1]))
        image.header.set_xyzt_units("micron")
        nibabel.save(image, self.path)


class _TextSink(Sink):
    needs_every_tile = False

    def start(self) -> None:
        self._file = self.path.open("wb")

    def add_unordered(self, tile: TileResult) -> None:
        _ = tile.table  # measured here, where it runs in parallel

    def close(self) -> None:
        self._file.close()


class GeoJsonSink(_TextSink):
    file_name = "nuclei.geojson"
    origin = (0, 0)

    def start(self) -> None:
        super().start()
        self._file.write(b'{"type":"FeatureCollection","features":[\n')

    def add(self, tile: TileResult, first_id: int) -> None:
        nuclei = tile.nuclei.shifted(-self.origin[0], -self.origin[1]) if any(self.origin) else tile.nuclei
        # QuPath wants a feature's own "id" to be a UUID, so ours goes among the measurements.
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": (ring,)},
                "properties": {"objectType": "detection", "measurements": {"id": number}},
            }
            for number, ring in enumerate(nuclei.closed_rings(), start=first_id)
        ]
        if features:
            self._file.write(b",\n" if first_id > 1 else b"")
            self._file.write(memoryview(orjson.dumps(features, option=orjson.OPT_SERIALIZE_NUMPY))[1:-1])

    def finish(self, summary: dict[str, Any]) -> None:
        self._file.write(b"\n]}\n")


class QuPathSink(GeoJsonSink):
    """QuPath crops a slide to its scanned area, and counts from that corner."""

    file_name = "nuclei.qupath.geojson"

    def start(self) -> None:
        super().start()
        self.origin = self.analysis.slide.scanned[:2]


class TableSink(_TextSink):
    file_name = "nuclei.csv"

    def add(self, tile: TileResult, first_id: int) -> None:
        if self._file.tell() == 0:
            self._file.write(",".join(["id", *tile.table]).encode() + b"\n")
        rows = np.column_stack([np.arange(len(tile.nuclei)) + first_id, *tile.table.values()])
        self._file.write((b"%d" + b",%.3f" * len(tile.table) + b"\n") * len(rows) % tuple(rows.ravel().tolist()))


class CubeSink(Sink):
    file_name = "colour_map.cube"
    needs_every_tile = False

    def start(self) -> None:
        if self.analysis.analyzer.normalizer.is_generator:
            raise StainsegError("a generator is no colour map; leave out the output 'cube', or name another normalizer")

    def finish(self, summary: dict[str, Any]) -> None:
        self.path.write_bytes((self.analysis.stain.colour_map or ColourMap(lattice())).to_cube())
