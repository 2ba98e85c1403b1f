"""CPU time to find the regions of two million nuclei among the 400 cores of a tissue microarray."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely

from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.reading import Canvas
from stainseg_monai.io.annotations.regions import read_region


def main() -> None:
    cores = shapely.buffer(shapely.points(np.mgrid[2500:100_000:5000, 2500:100_000:5000].reshape(2, -1).T), 2000)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "cores.geojson").write_text(json.dumps([core.__geo_interface__ for core in cores]))
        region = read_region(path, Canvas("slide", Box(0, 0, 100_000, 100_000)))
    x, y = np.random.default_rng(0).uniform(0, 100_000, (2, 2_000_000))
    ways = {
        "Region.membership": lambda: len(region.membership(x, y)[0]),
        "shapely.STRtree": lambda: shapely.STRtree(cores).query(shapely.points(x, y), "within").shape[1],
    }
    for name, count in ways.items():
        started = time.process_time()
        print(f"{name}: {count()} nuclei in {time.process_time() - started:.2f} s")


if __name__ == "__main__":
    main()
