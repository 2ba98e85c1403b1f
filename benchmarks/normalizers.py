"""Compare the normalizers on tissue scanned twice: python benchmarks/normalizers.py [train|test]

Each case's tiles stand for one slide. The default normalizer is chosen on `train`.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from common import DATA, print_table

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.listing import list_labelled
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.stain.methods import METHODS
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample


def cases(folder: Path) -> list[list[np.ndarray]]:
    by_case = defaultdict(list)
    for file in sorted(folder.iterdir()):
        by_case[file.name.split("_")[0]].append(read_image(file))
    return list(by_case.values())


def normalized(slides: list[list[np.ndarray]], references: list[Reference], method: str) -> list[np.ndarray]:
    tiles = []
    for slide, reference in zip(slides, references, strict=True):
        sample = ColourSample.of(ArraySlide(np.vstack(slide)))
        tiles += slide if method == "none" else map(reference.colour_map(sample, method), slide)
    return tiles


def mean_scores(images: list[np.ndarray], targets: list[np.ndarray]) -> list[float]:
    scores = [colour_scores(image, target) for image, target in zip(images, targets, strict=True)]
    return [float(np.mean([score[name] for score in scores])) for name in ("psnr", "ssim")]


def nuclear_colour_spread(reference: Reference, method: str) -> float:
    """How far, in CIELAB, the mean colour of each MoNuSeg training image's nuclei lies from that of them all."""
    colours = []
    for entry in list_labelled(DATA / "nuclei" / "monuseg"):
        if entry.split == "train":
            (rgb,) = normalized([[read_image(entry.image)]], [reference], method)
            nuclei = rgb[read_labels(entry.label) > 0][None, ::20].astype(np.float32) / 255
            colours.append(cv2.cvtColor(nuclei, cv2.COLOR_RGB2LAB)[0].mean(axis=0))
    return float(np.linalg.norm(colours - np.mean(colours, axis=0), axis=1).mean())


def main(split: str) -> None:
    aperio, hamamatsu = (cases(DATA / "stain" / "mitos" / split / name) for name in ("aperio", "hamamatsu"))
    own = [Reference.open(np.vstack(slide)) for slide in hamamatsu]
    standard = [Reference.open(Bundle.find("fast").reference_file)] * len(own)
    targets = [tile for slide in hamamatsu for tile in slide]
    rows = []
    for method in ["none", *METHODS]:
        started = time.process_time()
        moved = normalized(aperio, own, method)
        seconds = (time.process_time() - started) / len(own)
        agreement = mean_scores(normalized(aperio, standard, method), normalized(hamamatsu, standard, method))
        drift = np.abs(np.int16(normalized(hamamatsu, own, method)) - np.int16(targets)).mean()
        rows.append((method, *mean_scores(moved, targets), *agreement, float(drift), seconds))
        rows[-1] += (nuclear_colour_spread(standard[0], method),) if split == "train" else ("",)
    header = ["To Hamamatsu: PSNR", "SSIM", "Both to standard: PSNR", "SSIM", "Own reference: grey levels"]
    print_table(["Method", *header, "CPU-s a case", "Spread of nuclear colour"], rows)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "train")
