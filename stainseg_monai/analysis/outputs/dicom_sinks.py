"""The DICOM outputs. Their writers are imported on use, as they need the `dicom` extra."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from stainseg_monai.analysis.outputs.image_sinks import NormalizedSink
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.dicom.detection import HAS_EXTRA
from stainseg_monai.io.pyramid_tiles import PyramidEncoder
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.nuclei.measurements import Table
from stainseg_monai.nuclei.types import as_rgb, type_colours

if TYPE_CHECKING:
    from stainseg_monai.io.dicom.derivation import Derivation
    from stainseg_monai.io.slides.dicom import DicomSlide

LEVEL_FILES = tuple(f"normalized-{level}.dcm" for level in range(13))  # enough for any size that DICOM can state


def as_dicom_source(slide: Slide) -> "DicomSlide":
    """Results take their patient, study and specimen from the slide, so no other kind of file can have them."""
    if not HAS_EXTRA:
        raise StainsegError("DICOM outputs need an extra; run `pip install '.[dicom]'` in the clone")
    from stainseg_monai.io.slides.dicom import DicomSlide

    if not isinstance(slide, DicomSlide):
        raise StainsegError(f"{slide.name}: DICOM outputs need a DICOM slide; convert it, or ask for other outputs")
    return slide


def _derivation(sink: Sink) -> "Derivation":
    analysis, analyzer = sink.analysis, sink.analysis.analyzer
    slide = as_dicom_source(analysis.slide)
    from stainseg_monai.io.dicom.derivation import Derivation

    settings = {
        "weights_sha256": analyzer.bundle.checksum,
        "mpp": f"{analysis.pixel_size.mean:g}",
        **{name: analyzer.settings[name] for name in ("normalizer", "precision")},
        # Not the reference's name, which may be another patient's.
        "reference_sha256": hashlib.sha256(analyzer.normalizer.reference.to_json()).hexdigest(),
    }
    return Derivation(slide, analysis.pixel_size, analyzer.settings["model"], settings)


class AnnotationsSink(Sink):
    file_name = "nuclei.dcm"

    def start(self) -> None:
        derivation = _derivation(self)
        from stainseg_monai.io.dicom.annotations import AnnotationWriter

        colours = {name: as_rgb(colour) for name, colour in type_colours(self.analysis.analyzer.spec.types).items()}
        self._writer = AnnotationWriter(self.path, derivation, colours)

    def encode(self, tile: TileResult) -> tuple[np.ndarray, np.ndarray, Table]:
        return tile.nuclei.vertices, tile.nuclei.ring_sizes, tile.table

    def add(self, nuclei: tuple[np.ndarray, np.ndarray, Table], first_id: int) -> None:
        self._writer.add(*nuclei)

    def finish(self, summary: dict[str, Any]) -> None:
        self._writer.finish()

    def close(self) -> None:
        self._writer.close()


class SegmentationSink(Sink):
    file_name = "segmentation.dcm"

    def start(self) -> None:
        derivation = _derivation(self)
        from stainseg_monai.io.dicom.segmentation import MAX_FRAMES, TILE, SegmentationWriter

        if self.bounds.snap(TILE, TILE).area > (limit := MAX_FRAMES * TILE**2):
            raise StainsegError(
                f"{self.analysis.slide.name}: a DICOM segmentation holds up to {limit // 10**9} gigapixels; "
                "leave out the output 'dicom_segmentation'"
            )
        self._writer = SegmentationWriter(self.path, derivation)

    def encode(self, tile: TileResult) -> tuple[int, dict[Box, np.ndarray]]:
        from stainseg_monai.io.dicom.segmentation import packed_parts

        if not len(tile.traced):
            return tile.window.top, {}
        box = tile.window.snap(8, 1)
        mask = np.zeros(box.shape, bool)
        mask.reshape(-1)[tile.traced.pixels(box)] = True
        return box.top, packed_parts(box, mask)

    def add(self, top_and_parts: tuple[int, dict[Box, np.ndarray]], first_id: int) -> None:
        top, parts = top_and_parts
        self._writer.add(parts)
        self._writer.settle_above(top)

    def finish(self, summary: dict[str, Any]) -> None:
        self._writer.finish()

    def close(self) -> None:
        self._writer.close()


class DicomNormalizedSink(NormalizedSink):
    file_name = LEVEL_FILES[0]

    def _make_encoder(self) -> PyramidEncoder:
        as_dicom_source(self.analysis.slide)
        from stainseg_monai.io.dicom.pyramid import dicom_encoder

        return dicom_encoder(self.bounds, self.is_lossy)

    def start(self) -> None:
        derivation = _derivation(self)
        from stainseg_monai.io.dicom.pyramid import DicomPyramidWriter

        paths = [self.path.with_name(name) for name in LEVEL_FILES]
        self._writer = DicomPyramidWriter(paths, derivation, self.is_lossy)


DICOM_SINKS: dict[str, type[Sink]] = {
    "dicom_annotations": AnnotationsSink,
    "dicom_segmentation": SegmentationSink,
    "dicom_normalized": DicomNormalizedSink,
}
