"""`NormalizeStain` against torchstain's Macenko on 256² tiles, on one thread: python benchmarks/normalizer_speed.py"""

import time
from collections.abc import Callable

import cv2
import numpy as np
import torch
import torchstain
from common import DATA, print_table

from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.stain.methods import METHOD_NAMES
from stainseg_monai.transforms.normalization import NormalizeStain

ROUNDS = 5


def milliseconds(normalize: Callable, tiles: list) -> float:
    started = time.process_time()
    for tile in tiles:
        normalize(tile)
    return 1000 * (time.process_time() - started) / len(tiles)


def main() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    files = sorted((DATA / "nuclei" / "monuseg" / "train" / "images").iterdir())
    arrays = [np.ascontiguousarray(read_image(file)[300:556, 300:556]) for file in files]
    tensors = [torch.from_numpy(tile).permute(2, 0, 1).float().contiguous() for tile in arrays]
    peer = torchstain.normalizers.MacenkoNormalizer(backend="torch")
    peer.fit(tensors[0])
    shared = NormalizeStain(mpp=0.25).fit(arrays[0])
    runs = {
        "torchstain's Macenko, float tensors": (lambda tile: peer.normalize(tile, stains=False), tensors),
        **{name: (NormalizeStain(name, mpp=0.25), arrays) for name in METHOD_NAMES},
        "a shared fit": (shared, arrays),
        "a shared fit, float tensors": (shared, tensors),
    }
    # The rounds are interleaved and the best one counts, so that a busy moment favours nobody.
    best = np.min([[milliseconds(*run) for run in runs.values()] for _ in range(ROUNDS)], axis=0).tolist()
    rows = [(name, cost, f"{best[0] / cost:.1f}×") for name, cost in zip(runs, best, strict=True)]
    print_table(["Normalizer", "CPU ms a tile, fit included", "Speed"], rows)


if __name__ == "__main__":
    main()
