"""How alike do labs and scanners look after each normalizer? python benchmarks/across_labs.py [train|test]

All figures are mean distances in CIELAB, with the standard stain as the reference. Tune on `train` only.
"""

import sys
from collections import defaultdict
from collections.abc import Callable

import cv2
import numpy as np
from common import DATA, print_table

from stainseg_monai.analysis.normalizers import open_normalizer
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain.glass import white_balanced
from stainseg_monai.stain.methods import METHOD_NAMES
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import is_tissue

MONUSEG = DATA / "nuclei" / "monuseg" / "train"
Normalize = Callable[[np.ndarray], np.ndarray]


def normalizing(name: str) -> Normalize:
    normalizer = open_normalizer(Options(normalizer=name, workers=1))

    def normalize(rgb: np.ndarray, mpp: float = 0.25) -> np.ndarray:
        slide = ArraySlide(rgb)
        return normalizer.fit(slide, ColourSample.of(slide), PixelSize(mpp, mpp)).read(slide.bounds)

    return normalize


def lab(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb.reshape(1, -1, 3).astype(np.float32) / 255, cv2.COLOR_RGB2LAB)[0]


def distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between two images, both reduced 8×."""
    small = (cv2.resize(rgb, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA) for rgb in (first, second))
    return float(np.linalg.norm(np.subtract(*map(lab, small)), axis=1).mean())


def two_scanners(normalize: Normalize, split: str) -> float:
    """Each case's tiles are joined and normalized as one image, for each scanner."""
    cases = defaultdict(lambda: defaultdict(list))
    for file in sorted((DATA / "stain" / "mitos" / split).glob("*/*")):
        cases[file.name.split("_")[0]][file.parent.name].append(read_image(file))
    return np.mean([distance(*(normalize(np.vstack(tiles)) for tiles in case.values())) for case in cases.values()])


def across_labs(normalize: Normalize) -> list[float]:
    """The spread of MoNuSeg's mean colours, of nuclei and of other tissue, and a quarter's distance from its whole."""
    colours, quarters = [], []
    for file in sorted((MONUSEG / "images").iterdir()):
        rgb = read_image(file)
        is_nucleus = cv2.imread(str(MONUSEG / "labels" / f"{file.stem}.png"), cv2.IMREAD_UNCHANGED) > 0
        is_other = ~is_nucleus & is_tissue(white_balanced(rgb, ColourSample.of(ArraySlide(rgb)).glass))
        whole, quarter = normalize(rgb), np.s_[: rgb.shape[0] // 2, : rgb.shape[1] // 2]
        colours.append([lab(whole[zone][::16]).mean(axis=0) for zone in (is_nucleus, is_other)])
        quarters.append(distance(normalize(rgb[quarter]), whole[quarter]))
    return [*np.linalg.norm(colours - np.mean(colours, axis=0), axis=2).mean(axis=0).tolist(), np.mean(quarters)]


def main(split: str = "train", *names: str) -> None:
    rows = []
    for name in names or ("none", *METHOD_NAMES):
        normalize = normalizing(name)
        rows.append([name, two_scanners(normalize, split), *(across_labs(normalize) if split == "train" else [])])
    header = ["Normalizer", f"Two scanners, {split}", "Spread of nuclei", "Spread of other tissue", "A quarter"]
    print_table(header[: len(rows[0])], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
