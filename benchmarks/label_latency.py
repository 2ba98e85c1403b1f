"""How quickly does a warm Label server answer, alone and with eight clients?

    .venv-label/bin/python benchmarks/label_latency.py

Needs an idle machine. The slide is a mosaic of MoNuSeg training images: dense tissue at 0.25 µm/px, in JPEG tiles.
"""

import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from common import print_table, stainseg
from few_label_data import in_fixed_order
from label_client import as_set, centred_in, read_outlines, running_server

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.opening import read_image

SIDE, CLIENTS, REQUESTS_EACH = 2000, 8, 2


def build_slide(path: Path) -> None:
    fields = [read_image(entry.image) for entry in in_fixed_order("monuseg")[:30]]
    rgb = np.vstack([np.hstack([fields[(row * 8 + column) % 30] for column in range(8)]) for row in range(6)])
    tifffile.imwrite(path, rgb, tile=(256, 256), compression="jpeg", resolution=(4e4, 4e4), resolutionunit=3)


def timed(request: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = request(*arguments)
    return time.perf_counter() - started, answer


def main() -> None:
    corners = np.random.default_rng(0).integers((6000, 4000), size=(CLIENTS * REQUESTS_EACH, 2)).tolist()
    boxes = [Box(x, y, x + SIDE, y + SIDE) for x, y in corners]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build_slide(folder / "mosaic.tif")
        stainseg("run", folder / "mosaic.tif", output=folder / "cli", outputs="geojson")
        features = json.loads((folder / "cli/mosaic/nuclei.geojson").read_bytes())["features"]
        with running_server(folder, folder / "log") as (qupath, _):
            annotate = partial(timed, qupath.annotate, "mosaic")
            runs = {"First request on a slide": [annotate(boxes[0])], "One client": [annotate(box) for box in boxes]}
            with ThreadPoolExecutor(CLIENTS) as clients:
                runs["Eight clients at once"] = list(clients.map(annotate, boxes))
            sampling = {name: timed(qupath.next_sample, name, "mosaic")[0] for name in qupath.info()["strategies"]}

    outlines = [np.array(feature["geometry"]["coordinates"][0][:-1]) for feature in features]
    expected = [as_set(centred_in(box, outlines)) for box in boxes]
    rows = []
    for name, answers in runs.items():
        seconds = [took for took, _ in answers]
        pairs = [(as_set(read_outlines(xml)), wanted) for (_, xml), wanted in zip(answers, expected, strict=False)]
        same, total = sum(len(found & wanted) for found, wanted in pairs), sum(len(a | b) for a, b in pairs)
        rows.append([name, len(answers), float(np.median(seconds)), max(seconds), f"{same:,} of {total:,}"])
    print_table([f"{SIDE}² region", "Requests", "Median s", "Slowest s", "Outlines identical to the CLI's"], rows)
    print_table(["Next 1024² region by", "Seconds"], sampling.items())


if __name__ == "__main__":
    main()
