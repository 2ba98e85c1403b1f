"""Time analysis on a graphics card beside this machine's CPU: python benchmarks/gpu.py [DEVICE [SLIDE_SIDE]]

Needs Linux and an idle machine. DEVICE is `cuda` by default; with `cpu`, the same code runs on PyTorch's CPU device.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from common import emptied, measure, print_table
from mosaics import MPP, SLIDE_SIDE, build_slide

from stainseg_monai.analysis.detector import Detector, Patch
from stainseg_monai.analysis.runtimes.on_torch import TorchRuntime
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.core.options import Options
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.networks.loading import load_network
from stainseg_monai.nuclei.decoder import Placement
from stainseg_monai.nuclei.instances import Nuclei

TILE, THREADS = 2048, 8


class DecodesOnHost(Detector):
    """Replacing a step brings the maps to the host."""

    def decode(self, maps: np.ndarray, placement: Placement) -> Nuclei:
        return super().decode(maps, placement)


def time_detector(kind: type[Detector], device: str, quality: str, threads: int, side: int) -> list[object]:
    """From pixels on the network's grid to outlines, on as many tiles as the slide has."""
    detector, box, pixel_size = kind(Options(quality=quality)), Box(0, 0, *[min(TILE, side)] * 2), PixelSize.stated(MPP)
    detector.runtime = TorchRuntime(load_network(detector.bundle), device, exact=False)
    grid, tiles = ModelGrid.over(pixel_size, detector.spec.mpp), side**2 // box.area
    with open_slide(build_slide(side)) as slide:
        rgb = slide.read(box)
    patch = Patch(rgb, grid.to_model(rgb), Placement(grid, pixel_size, box, np.ones(grid.cells(box).shape, bool)))
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(2):  # the first round makes cuDNN's plans
            wall, cpu = time.perf_counter(), time.process_time()
            counts = list(pool.map(lambda patch: len(detector(patch).nuclei), [patch] * tiles))
    mm2 = tiles * box.area * MPP**2 / 1e6
    return [counts[0], (time.perf_counter() - wall) / mm2, (time.process_time() - cpu) / mm2]


def time_command(side: int, *options: str) -> list[object]:
    output = emptied("results")
    cost = measure(sys.executable, "-m", "stainseg_monai", "run", build_slide(side), "--output", output, *options)
    summary, mm2 = json.loads(next(output.glob("*/summary.json")).read_text()), (side * MPP) ** 2 / 1e6
    return [f"`{' '.join(options)}`", summary["nuclei"], cost.wall / mm2, cost.cpu / mm2, cost.gb]


def main(device: str = "cuda", side: int = SLIDE_SIDE) -> None:
    tune_process()
    rows = [
        [where, quality, threads, *time_detector(kind, device, quality, threads, side)]
        for quality, threads in (("standard", 1), ("standard", THREADS), ("high", THREADS))
        for where, kind in (("device", Detector), ("host", DecodesOnHost))
    ]
    print_table(["Seeds found on the", "Quality", "Threads", "Nuclei a tile", "Wall s per mm²", "CPU-s per mm²"], rows)
    if device != "cpu":
        print(f"{torch.cuda.get_device_name(device)}: {torch.cuda.max_memory_reserved(device) / 1e9:.1f} GB at most\n")
    outputs = [(), ("--outputs", "geojson,table")]
    rows = [time_command(side, "--device", one, *more) for one in dict.fromkeys([device, "cpu"]) for more in outputs]
    print_table(["`stainseg run`, start-up included", "Nuclei", "Wall s per mm²", "CPU-s per mm²", "Peak GB"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:2], *map(int, sys.argv[2:]))
