"""CPU time against StarDist, on tiles and on a whole slide, in one run: python benchmarks/speed.py

Needs Linux and an idle machine. StarDist is installed into an environment of its own under out/benchmarks.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from common import DATA, ROOT, WORK, print_table

from stainseg_monai import Analyzer
from stainseg_monai.io.images import read_image

MPP = 0.25
TILE_MM2 = (1000 * MPP / 1000) ** 2
SLIDE_SIDE = 20480
TILES = sorted((DATA / "nuclei/monuseg/test/images").iterdir())


def stardist_seconds() -> float:
    python = WORK / "peers" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "stardist", "tensorflow-cpu"], check=True)
    command = [python, Path(__file__).with_name("stardist_peer.py"), *TILES]
    done = subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True, check=True)
    return sum(map(float, done.stdout.splitlines()[-1].split()))


def tile_seconds(model: str, precision: str) -> tuple[float, float]:
    analyzer, tiles = Analyzer(model, device="cpu", precision=precision), [read_image(file) for file in TILES] * 3
    analyzer(tiles[0], MPP)
    cpu, wall = time.process_time(), time.perf_counter()
    for tile in tiles:
        analyzer(tile, MPP)
    return (time.process_time() - cpu) / len(tiles), (time.perf_counter() - wall) / len(tiles)


def build_slide(side: int) -> Path:
    """Tissue from edge to edge, with no pyramid, in 256-pixel JPEG tiles as a scanner stores them."""
    path = WORK / f"mosaic_{side}.tif"
    if not path.exists():
        fields, steps = [read_image(file)[:768, :768] for file in TILES], range(side // 256)
        tiles = (
            fields[(y // 3 * 5 + x // 3) % len(fields)][y % 3 * 256 :, x % 3 * 256 :][:256, :256]
            for y in steps
            for x in steps
        )
        layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (256, 256), "photometric": "rgb"}
        spacing = {"resolution": (1e4 / MPP, 1e4 / MPP), "resolutionunit": "CENTIMETER"}
        tifffile.imwrite(path, tiles, compression="jpeg", compressionargs={"level": 85}, **layout, **spacing)
    return path


def ours(image: Path, *options: object) -> list[object]:
    return ["stainseg_monai", "run", image, *options, "--output", WORK / "results", "--device", "cpu"]


def as_bundle(image: Path) -> list[object]:
    root = ROOT / "bundles" / "stainseg_fast"
    settings = ["--dataset_dir", image, "--output_dir", WORK / "results", "--device_name", "cpu"]
    return ["monai.bundle", "run", "--config_file", root / "configs/inference.yaml", "--bundle_root", root, *settings]


def run_module(arguments: list[object]) -> tuple[float, float, float]:
    """CPU seconds, wall seconds and peak GB of one command, start-up included."""
    command, started = [sys.executable, "-m", *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1e6


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    peer = stardist_seconds() / TILE_MM2
    rows = [("StarDist, 1000² tiles", f"{peer:.2f}", "1×", "", "")]

    def add(name: str, mm2: float, cpu: float, wall: float, memory: float | None = None) -> None:
        rows.append(
            (name, f"{cpu / mm2:.2f}", f"{peer * mm2 / cpu:.1f}×", f"{wall:.3g}", f"{memory:.2f}" if memory else "")
        )

    add("`stainseg run`, one tile, cold start", TILE_MM2, *run_module(ours(TILES[0], "--mpp", MPP)))
    for side in (SLIDE_SIDE // 4, SLIDE_SIDE):
        slide = build_slide(side)
        measured = run_module(ours(slide))
        nuclei = json.loads((WORK / "results" / slide.stem / "summary.json").read_text())["nuclei"]
        add(f"`stainseg run`, {side**2 / 1e6:.0f} Mpx, {nuclei:,} nuclei", (side * MPP / 1000) ** 2, *measured)
    add("The bundle's command, the same slide", (SLIDE_SIDE * MPP / 1000) ** 2, *run_module(as_bundle(slide)))
    real = DATA / "formats/slides/CMU-1-Small-Region.svs"
    add("`stainseg run`, CMU-1-Small-Region.svs", 2220 * 2967 * 0.499**2 / 1e6, *run_module(ours(real)))
    for model, precision in (("fast", "auto"), ("fast", "f32"), ("teacher", "auto"), ("student", "auto")):
        add(f"`Analyzer`, 1000² tiles, `{model}`, precision {precision}", TILE_MM2, *tile_seconds(model, precision))
    print_table(["", "CPU-s per mm²", "Speed", "Wall s", "Peak GB"], rows)


if __name__ == "__main__":
    main()
