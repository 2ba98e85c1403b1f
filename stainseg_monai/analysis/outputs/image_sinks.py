"""The outputs that are images, and the colour map."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.pyramid import PyramidWriter, tiff_encoder
from stainseg_monai.io.pyramid_tiles import Piece, PyramidEncoder, TilePyramid
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.stain.colour_map import ColourMap, lattice

MAX_LOSSLESS_PIXELS = 4096**2
MAX_NIFTI_PIXELS = 8192**2


class NormalizedSink(Sink):
    file_name = "normalized.ome.tif"
    _writer: TilePyramid

    @property
    def is_lossy(self) -> bool:
        return self.bounds.area > MAX_LOSSLESS_PIXELS

    def prepare(self) -> None:
        self._encoder = self._make_encoder()
        if colour_map := self.analysis.stain.colour_map:
            colour_map.expect(self.bounds.area)

    def _make_encoder(self) -> PyramidEncoder:
        return tiff_encoder(self.bounds, colour=True, lossy=self.is_lossy)

    def start(self) -> None:
        self._writer = PyramidWriter(self.path, self.bounds, self.analysis.pixel_size, colour=True, lossy=self.is_lossy)

    def encode(self, tile: TileResult) -> Piece:
        return self._encoder.encode(tile.interior, tile.normalized_in(tile.interior))

    def add(self, piece: Piece, first_id: int) -> None:
        self._writer.add(piece)

    def finish(self, summary: dict[str, Any]) -> None:
        self._writer.finish()

    def close(self) -> None:
        self._writer.close()


class _TileNuclei(NamedTuple):
    interior: Box
    window: Box
    nuclei: Nuclei


class LabelsSink(Sink):
    """An interior is painted once no later tile's nuclei can reach into it."""

    file_name = "labels.ome.tif"

    def start(self) -> None:
        self._writer = PyramidWriter(self.path, self.bounds, self.analysis.pixel_size, colour=False)
        self._waiting: list[Box] = []
        self._nearby: list[tuple[Box, Nuclei, int]] = []

    def encode(self, tile: TileResult) -> _TileNuclei:
        return _TileNuclei(tile.interior, tile.window, tile.traced)

    def add(self, tile: _TileNuclei, first_id: int) -> None:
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

    def encode(self, tile: TileResult) -> Nuclei:
        return tile.traced

    def add(self, nuclei: Nuclei, first_id: int) -> None:
        nuclei.paint(self._labels, self.bounds, first_id)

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
