"""`stainseg demo`: analyse a synthetic slide that is generated on the spot."""

from contextlib import closing
from pathlib import Path

import numpy as np

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.report import ReportSink
from stainseg_monai.analysis.outputs.summaries import SUMMARY
from stainseg_monai.cohort.batch import Batch
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.ownership import Guard
from stainseg_monai.io.pyramid import PyramidWriter
from stainseg_monai.stain.synthetic import synthetic_tissue

_MPP = 0.5
_OFF_COLOUR_STAINS = np.array([[0.70, 0.66, 0.27], [0.12, 0.85, 0.52]])


def run_demo(output_dir: Path) -> Path:
    """Write the slide and its results into `output_dir`, and return the report's path."""
    slide, bounds = output_dir / "synthetic_slide.ome.tif", Box(0, 0, 2304, 1536)
    guard = Guard(is_legacy=lambda _: (output_dir / "synthetic_slide" / SUMMARY).is_file())
    with (
        guard.replacing(slide) as scratch,
        closing(PyramidWriter(scratch, bounds, PixelSize(_MPP, _MPP), colour=True, lossy=True)) as writer,
    ):
        rgb, _ = synthetic_tissue(*bounds.shape, _MPP, seed=3, glass=0.3, stains=_OFF_COLOUR_STAINS)
        writer.write(bounds, rgb)
        writer.finish()
    return Batch(Analyzer(), [slide], output_dir).run()[0] / ReportSink.file_name
