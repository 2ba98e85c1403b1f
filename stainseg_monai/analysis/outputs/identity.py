"""What a look at an input tells before it is analysed: its content, size and pixel size."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.cover import check_countable
from stainseg_monai.analysis.outputs.dicom_sinks import DICOM_SINKS, as_dicom_source
from stainseg_monai.analysis.outputs.summaries import RESULT_FORMAT
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.ownership import checksum
from stainseg_monai.core.version import __version__
from stainseg_monai.io.annotations.regions import read_region
from stainseg_monai.io.content import content_id
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.io.sources import Source, recorded_size


@dataclass(frozen=True)
class Identity:
    """An input that has been opened and found fit for analysis.

    Attributes:
        content: the `content_id` of its slide.
        region: the checksum of its region's file, or "".
        bounds: the slide's extent in pixels.
        recorded_size: the plausible pixel size that its file records, if any.
        fingerprint: changes with the content and with every setting that changes the result, but not with the
            input's folder, the outputs asked for or the machine.
    """

    content: str
    region: str
    bounds: Box
    recorded_size: PixelSize | None
    fingerprint: str

    @classmethod
    def of(cls, source: Source, slide: Slide, analyzer: Analyzer, outputs: Collection[str]) -> "Identity":
        """Raises `StainsegError` for any fault that shows without reading pixels."""
        pixel_size = source.pixel_size(slide)
        check_countable(slide, pixel_size)
        if source.region:
            read_region(source.region, slide)
        if DICOM_SINKS.keys() & outputs:
            as_dicom_source(slide)
        content, region = content_id(source.image, slide.bounds.area), checksum(source.region) if source.region else ""
        names = source.image.name, source.region and source.region.name  # the outputs show them
        parts = [__version__, RESULT_FORMAT, analyzer.fingerprint, content, source.scene, region, names]
        digest = hashlib.sha256(json.dumps([*parts, pixel_size, source.mpp_source(slide)]).encode())
        return cls(content, region, slide.bounds, recorded_size(slide), digest.hexdigest()[:32])
