"""Whether the measures agree at 20× and 40×: python benchmarks/outputs.py

Give the checkout of another release as an argument, to compare the default run's CPU time and GeoJSON with it.
"""

import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
from common import DATA, ROOT, emptied, measure, print_table
from mosaics import SLIDE_SIDE, build_slide

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image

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


def compare_releases(other: Path) -> None:
    slides = {
        "40×, dense": build_slide(SLIDE_SIDE // 2),
        "20×, dense": build_slide(SLIDE_SIDE // 4, mpp=0.5),
        "CMU-1-Small-Region.svs": DATA / "formats/slides/CMU-1-Small-Region.svs",
    }
    same_model = ["--model", other / "bundles/stainseg_fast"]
    runs = {
        "The other release": (other, []),
        "This, with its weights": (ROOT, same_model),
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
    compare_magnifications()
    for checkout in sys.argv[1:]:
        compare_releases(Path(checkout).resolve())
