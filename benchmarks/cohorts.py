"""Large slides, many tiles, and kills: python benchmarks/cohorts.py [areas] [tiles] [kills]

Needs Linux, an idle machine and 10 GB of disk.
"""

import filecmp
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import DATA, WORK, emptied, measure, print_table
from mosaics import MPP, build_slide
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image

RUN = [sys.executable, "-m", "stainseg_monai", "run", "--device", "cpu"]


def areas() -> None:
    rows = []
    for sides in ((10240, 32512), (20480, 64768)):
        costs = []
        for side in sides:
            costs.append(cost := measure(*RUN, build_slide(side), "--output", output := emptied("results")))
            nuclei = json.loads(next(output.glob("*/summary.json")).read_text())["nuclei"]
            growth = [f"{cost.wall / costs[0].wall:.1f}×", f"{cost.gb / costs[0].gb:.2f}×"] if costs[1:] else ["", ""]
            rows.append([f"{side**2 / 1e9:.2f}", f"{nuclei:,}", f"{cost.wall:.1f}", f"{cost.gb:.2f}", *growth])
    emptied("results")
    print_table(["Gigapixels", "Nuclei", "Wall s", "Peak GB", "Growth of time", "Of memory"], rows)


def tile_folder(count: int) -> Path:
    """CAMELYON16's tiles of 256², as PNG. Past the last they come again, mirrored."""
    folder, files = WORK / f"tiles_{count}", sorted((DATA / "stain/camelyon16").glob("*/*.jpg"))
    if len(list(folder.glob("*.png"))) < count:
        folder.mkdir(parents=True, exist_ok=True)
        tiles = [rgb for file in files if (rgb := np.asarray(Image.open(file))).mean() > 60]  # none that is all ink
        for number in range(count):
            rgb = tiles[number % len(tiles)][:: 1 if number < len(tiles) else -1]
            Image.fromarray(rgb).save(folder / f"{number:04}.png", compress_level=1)
    return folder


def seconds(work: Callable, items: list) -> np.ndarray:
    """Wall-clock time and CPU time."""
    cpu, wall = time.process_time(), time.perf_counter()
    for item in items:
        work(item)
    return np.array([time.perf_counter() - wall, time.process_time() - cpu])


def tiles() -> None:
    folder, analyzer = tile_folder(1000), Analyzer(device="cpu")
    images = [read_image(file) for file in sorted(folder.iterdir())]
    analyzer(images[0], MPP)
    own = seconds(lambda rgb: analyzer(rgb, MPP), images)
    from_files = seconds(lambda file: analyzer(read_image(file), MPP).table, sorted(folder.iterdir()))
    command = [*RUN, folder, "--mpp", MPP, "--output", emptied("results")]
    costs = {"`Analyzer`, on pixels in memory": own, "The same from the files, with `result.table`": from_files}
    costs["`stainseg run --outputs geojson,table`"] = measure(*command, "--outputs", "geojson,table")[:2]
    emptied("results")
    costs["`stainseg run`"] = measure(*command)[:2]
    costs["The same again, with all finished"] = measure(*command)[:2]
    rows = [[name, *(f"{s:.1f}" for s in cost), *(f"{r:.2f}×" for r in cost / own)] for name, cost in costs.items()]
    print_table(["1,000 tiles", "Wall s", "CPU-s", "Against the first: wall", "CPU"], rows)


def is_same(first: Path, second: Path) -> bool:
    """Byte for byte, hidden files too."""
    names = [sorted(path.relative_to(folder) for path in folder.rglob("*")) for folder in (first, second)]
    files = [name for name in names[0] if (first / name).is_file()]
    return names[0] == names[1] and filecmp.cmpfiles(first, second, files, shallow=False)[0] == files


def kills(count: int = 20) -> None:
    """Every other run is killed while it replaces results that another normalizer left."""
    command = [*map(str, [*RUN, tile_folder(16), build_slide(4352), "--mpp", MPP]), "--output"]
    seconds, random = measure(*command, expected := emptied("whole")).wall, np.random.default_rng(0)
    measure(*command, earlier := emptied("earlier"), "--normalizer", "none")
    killed = left_work = equal = 0
    while killed < count:
        output = emptied("results")
        if killed % 2:
            shutil.copytree(earlier, output)
        process = subprocess.Popen([*command, output], stderr=subprocess.DEVNULL)
        time.sleep(random.uniform(0.2, 1) * seconds)
        process.kill()
        if process.wait():
            killed, left_work = killed + 1, left_work + any(output.glob(".partial-*"))
            measure(*command, output)
            equal += is_same(output, expected)
    print_table(["Kills", "In the middle of a result", "Reruns equal to the whole run"], [[killed, left_work, equal]])


if __name__ == "__main__":
    for part in (areas, tiles, kills):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
