"""What the measures and the outputs cost, and whether they agree at 20× and 40×: python benchmarks/outputs.py

Give the checkout of another release as an argument, to compare the default run's CPU time and GeoJSON with it.
"""

import json
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from common import DATA, ROOT, WORK, emptied, measure, print_table
from mosaics import SLIDE_SIDE, build_slide

from stainseg_monai import Analyzer
from stainseg_monai.analysis.outputs.choices import SINKS
from stainseg_monai.analysis.outputs.region_sinks import MeasuresSink
from stainseg_monai.analysis.outputs.streaming import stream
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.slides.opening import open_slide, read_image

STREAMED = ("geojson", "table", "regions", "parquet", "anndata")
UNCOMPARED = ("id", "x_px", "y_px", "type", "region", "on_border", "orientation_deg")


def compare_magnifications() -> None:
    analyzer = Analyzer(device="cpu")
    images = [read_image(file) for file in sorted((DATA / "nuclei/monuseg/train/images").iterdir())[::9]]
    fine = [analyzer(rgb, 0.25).table for rgb in images]
    coarse = [
        analyzer(cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 0.5).table for rgb in images
    ]
    rows = []
    for name in (name for name in fine[0] if name not in UNCOMPARED):
        at_40, at_20 = (np.nanmedian(np.concatenate([table[name] for table in tables])) for tables in (fine, coarse))
        rows.append([name, at_40, at_20, f"{at_20 / at_40 - 1:+.1%}"])
    print_table(["Median", "40×", "20×", "Difference"], rows)


def write_nuclei(count: int) -> None:
    """Stream copies of one dense tile's nuclei, laid out as a square slide, into the tables and the outlines."""
    tune_process()
    slide = open_slide(build_slide(1024, mpp=0.5))
    analysis = Analyzer(device="cpu").prepare(slide, PixelSize(0.5, 0.5))
    (tile,), side = analysis.results(), slide.bounds.width
    across = round((count / len(tile.nuclei)) ** 0.5)

    def copy_at(box: Box) -> TileResult:
        shifts = {"x_px": box.left, "y_px": box.top, "x_um": box.left / 2, "y_um": box.top / 2}
        table = {
            name: column + shifts[name] if name in shifts else column.copy() for name, column in tile.table.items()
        }
        return replace(
            tile, interior=box, nuclei=tile.nuclei.shifted(*box[:2]), normalize=list, measure=lambda _: table
        )

    analysis.results = lambda *_, **__: (copy_at(box) for box in Box(0, 0, *[across * side] * 2).cells(side, side))
    (folder := emptied("streamed")).mkdir(parents=True)
    with ExitStack() as stack:
        kinds = [MeasuresSink, *(SINKS[name] for name in STREAMED)]
        sinks, summary = [stack.enter_context(closing(kind(folder, analysis))) for kind in kinds], {}
        stream(analysis, sinks)
        for sink in sinks:
            sink.finish(summary)
    (folder / "count").write_text(str(summary["measures"]["nuclei"]))


def compare_sizes() -> None:
    rows = []
    for count in (200_000, 2_000_000):
        cost = measure(sys.executable, Path(__file__).resolve(), "write", count)
        rows.append([f"{int((WORK / 'streamed/count').read_text()):,}", f"{cost.cpu:.1f}", f"{cost.gb:.2f}"])
    print_table([f"Nuclei, into {', '.join(STREAMED)}", "CPU-s", "Peak GB"], rows)


def compare_releases(other: Path) -> None:
    slides = {
        "40×, dense": build_slide(SLIDE_SIDE // 2),
        "20×, dense": build_slide(SLIDE_SIDE // 4, mpp=0.5),
        "CMU-1-Small-Region.svs": DATA / "formats/slides/CMU-1-Small-Region.svs",
    }
    same_model = ["--model", other / "bundles/stainseg_fast", "--normalizer", "vahadane"]
    runs = {
        "The other release": (other, []),
        "This, with its weights and normalizer": (ROOT, same_model),
        "This": (ROOT, []),
    }
    rows = []
    for name, slide in slides.items():
        for release, (checkout, options) in runs.items():
            os.environ["PYTHONPATH"], output = str(checkout), emptied("results")
            cost = measure(
                sys.executable, "-Pm", "stainseg_monai", "run", slide, "--output", output, "--device=cpu", *options
            )
            summary = json.loads(next(output.glob("*/summary.json")).read_text())
            size = summary["files"]["nuclei.geojson"] / summary["nuclei"]
            rows.append([name, release, f"{summary['nuclei']:,}", f"{cost.cpu:.1f}", f"{cost.gb:.2f}", f"{size:.0f}"])
    print_table(["Slide", "Release", "Nuclei", "CPU-s", "Peak GB", "GeoJSON bytes a nucleus"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write_nuclei(int(sys.argv[2]))
    else:
        compare_magnifications()
        compare_sizes()
        for checkout in sys.argv[1:]:
            compare_releases(Path(checkout).resolve())
