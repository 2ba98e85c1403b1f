"""What each step from the network's maps to the written nuclei costs: python benchmarks/decoding.py

It times one dense tile, pieced together from MoNuSeg's training images, and the network on it in the same run.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from common import DATA, print_table

from stainseg_monai import Analyzer
from stainseg_monai.analysis.measuring import Foreground, Measurer
from stainseg_monai.analysis.outputs.region_sinks import MeasuresSink
from stainseg_monai.analysis.outputs.text_sinks import GeoJsonSink, TableSink
from stainseg_monai.analysis.rows import RowQueue, TileRows
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.slides.opening import open_slide, read_image
from stainseg_monai.nuclei.contours import smoothed
from stainseg_monai.nuclei.decoder import Placement

REPEATS = 7


def dense_tile() -> np.ndarray:
    """2304² pixels at 40×."""
    files = sorted((DATA / "nuclei/monuseg/train/images").iterdir())[::4]
    fields = [read_image(file)[:768, :768] for file in files[:9]]
    return np.vstack([np.hstack(fields[first : first + 3]) for first in (0, 3, 6)])


def milliseconds(analyzer: Analyzer, rgb: np.ndarray, mpp: float) -> dict[str, float]:
    """The median CPU time of each step."""
    size, seconds = PixelSize(mpp, mpp), defaultdict(list)
    analysis, decoder = analyzer.prepare(open_slide(rgb), size), analyzer.detector.decoder
    grid, box, glass = analysis.grid, analysis.slide.bounds, analysis.sample.glass
    model_rgb, placement = grid.to_model(rgb), Placement(grid, size, box, np.ones(grid.cells(box).shape, bool))
    measurer = Measurer(size, box, analyzer.spec.types, None, analyzer.normalizer.reference, glass)
    sinks = {"GeoJSON": GeoJsonSink, "CSV": TableSink, "Regions' sums": MeasuresSink}

    def timed(name: str, step: Callable[..., Any], *args: Any) -> Any:
        started = time.process_time()
        outcome = step(*args)
        seconds[name].append(time.process_time() - started)
        return outcome

    for _ in range(REPEATS):
        maps = timed("The network", analyzer.detector.infer, model_rgb)
        assignment = timed("Seeds, assignment and types", decoder.assign, maps, placement.tissue)
        traced = timed("Tracing", decoder.outline, assignment, placement)
        nuclei = timed("Smoothing", smoothed, traced, size, box)
        foreground = Foreground(assignment.foreground > 127, box, grid)
        table = timed("Measurements", measurer.measure, nuclei, model_rgb, np.asarray, box, grid, foreground)
        queue = RowQueue()
        (ready,) = *queue.add(TileRows.of(table, nuclei, box, size)), *queue.finish()
        rows = timed("Neighbours", ready.complete)
        for name, sink in sinks.items():
            timed(name, sink(None, analysis).encode_rows, rows)
    return {name: 1000 * float(np.median(values)) for name, values in seconds.items()}


if __name__ == "__main__":
    tune_process()
    analyzer, at_40 = Analyzer(device="cpu", workers=1), dense_tile()
    at_20 = cv2.resize(at_40, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    found = milliseconds(analyzer, at_40, 0.25), milliseconds(analyzer, at_20, 0.5)
    rows = [[name, *(f"{ms[name]:.1f} ({ms[name] / ms['The network']:.0%})" for ms in found)] for name in found[0]]
    print_table(["CPU ms, and share of the network's", "40×", "20×"], rows)
