"""What a generator costs, in CPU time against a plain run: python benchmarks/generator_speed.py [SIDE] [BUNDLE...]

It analyses a dense 40× image of SIDE pixels a side in memory, with the normalized picture, on one thread.
"""

import sys
import time

import numpy as np
from common import print_table
from mosaics import MPP, TILES

from stainseg_monai import Analyzer
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.slides.opening import read_image

REPEATS = 3


def main(side: str = "4000", *bundles: str) -> None:
    tune_process()
    across = -(-int(side) // 1000)
    fields = [read_image(TILES[number % len(TILES)]) for number in range(across**2)]
    rgb = np.vstack([np.hstack(fields[row::across]) for row in range(across)])[: int(side), : int(side)]
    analyzers = {name: Analyzer(normalizer=name, device="cpu", workers=1) for name in ("guided", "hdgan", *bundles)}
    seconds = dict.fromkeys(analyzers, np.inf)
    for _ in range(REPEATS):
        for name, analyzer in analyzers.items():
            started = time.process_time()
            _ = analyzer(rgb, MPP).normalized
            seconds[name] = min(seconds[name], time.process_time() - started)
    area = (int(side) * MPP / 1000) ** 2
    rows = [[name, f"{value / area:.2f}", f"{value / seconds['guided']:.1f}×"] for name, value in seconds.items()]
    print_table(["Normalizer", "CPU-s per mm²", "Cost"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
