"""Applying a colour map, against other normalizers, on one thread: python benchmarks/colour_map_speed.py

torchstain is installed into a folder of its own under out/benchmarks. StainNet has random weights.
"""

import importlib
import sys
import time
from collections.abc import Callable

import cv2
import numpy as np
import torch
from common import DATA, print_table
from peers import torch_packages

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample


def torchstain_macenko(target: np.ndarray) -> Callable:
    sys.path.append(str(torch_packages()))
    normalizer = importlib.import_module("torchstain").normalizers.MacenkoNormalizer(backend="torch")
    normalizer.fit(torch.from_numpy(target).permute(2, 0, 1))
    return lambda rgb: normalizer.normalize(torch.from_numpy(rgb).permute(2, 0, 1), stains=False)


def stainnet() -> Callable:
    conv, relu = torch.nn.Conv2d, torch.nn.ReLU(inplace=True)
    network = torch.nn.Sequential(conv(3, 32, 1), relu, conv(32, 32, 1), relu, conv(32, 3, 1))

    def normalize(rgb: np.ndarray) -> torch.Tensor:
        # In strips that stay in the cache, which is its fastest form here.
        strips = torch.from_numpy(rgb).permute(2, 0, 1)[None].split(max(1, 16_000 // rgb.shape[1]), dim=2)
        return torch.cat([((network(strip / 127.5 - 1) + 1) * 127.5).clamp(0, 255).byte() for strip in strips], dim=2)

    return normalize


def megapixels_per_second(normalize: Callable, rgb: np.ndarray) -> float:
    seconds = []
    for _ in range(4):
        started = time.process_time()
        normalize(rgb)
        seconds.append(time.process_time() - started)
    return rgb.size / 3e6 / float(np.median(seconds[1:]))


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    cv2.setNumThreads(1)
    fields = [np.array(read_image(file)) for file in sorted((DATA / "nuclei/monuseg/train/images").iterdir())[:16]]
    images = fields[0], np.vstack([np.hstack(fields[row::4]) for row in range(4)])
    colour_map = Reference.open(Bundle.find("fast").reference_file).colour_map(
        ColourSample.of_images(fields), "macenko"
    )
    normalizers = {
        "torchstain Macenko": torchstain_macenko(fields[1]),
        "StainNet": stainnet(),
        "colour map": colour_map,
    }
    speeds = np.array([[megapixels_per_second(run, rgb) for rgb in images] for run in normalizers.values()])
    rows = [[name, *(f"{speed:.1f}" for speed in row)] for name, row in zip(normalizers, speeds, strict=True)]
    rows.append(["colour map against the faster", *(f"{ratio:.1f}×" for ratio in speeds[2] / speeds[:2].max(axis=0))])
    print_table(["Megapixels a CPU-second", "1000²", "4000²"], rows)


if __name__ == "__main__":
    main()
