"""Twenty labs, as scanned and under `guided`: python benchmarks/lab_sheet.py

It draws the real fields into out/benchmarks/labs.png. Their licences keep them out of the docs, so docs/labs.jpg shows
one synthetic field, painted with the colours that each real one has before and after.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from across_labs import MONUSEG, normalizing
from common import DATA, ROOT, WORK
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.stain.synthetic import synthetic_tissue

SIDE, COLUMNS, GAP = 104, 10, 4
OTHER_SOURCES = {
    "nuclei/consep/train/images": 0.25,
    "nuclei/tnbc/train/images": 0.25,
    "unlabelled/brecahad/images": 0.25,
    "stain/camelyon16/radboud": 0.25,
    "stain/camelyon16/utrecht": 0.25,
    "stain/mitos/train/aperio": 0.25,
}


def labs() -> Iterator[tuple[np.ndarray, float]]:
    """The first image of each of 14 TCGA source sites, whose code is in the name, and of six other sources."""
    sites = {file.name.split("-")[1]: file for file in sorted((MONUSEG / "images").glob("TCGA*"), reverse=True)}
    yield from ((read_image(sites[site]), 0.25) for site in sorted(sites)[:14])
    yield from ((read_image(min((DATA / folder).iterdir())), mpp) for folder, mpp in OTHER_SOURCES.items())


def painted(rgb: np.ndarray, is_nucleus: np.ndarray) -> np.ndarray:
    """Each synthetic pixel gets the mean colour of the real ones that are as dark, among nuclei or among the rest."""
    canvas, labels = synthetic_tissue(SIDE, SIDE, seed=4)
    for synthetic, real in ((labels > 0, is_nucleus), (labels == 0, ~is_nucleus)):
        bands = np.array_split(rgb[real][np.argsort(rgb[real].sum(axis=1))], 12)
        ranks = canvas[synthetic].sum(axis=1).argsort().argsort()
        canvas[synthetic] = np.array([band.mean(axis=0) for band in bands[1:-1]])[ranks * 10 // len(ranks)]
    return cv2.GaussianBlur(canvas, (0, 0), 0.6)


def sheet(pairs: list[list[np.ndarray]]) -> Image.Image:
    """Each lab as scanned, with its normalized version below it."""
    margins = [(0, 3 * GAP), (0, GAP), (0, 0)]
    cells = [np.pad(np.vstack(pair), margins, constant_values=255) for pair in pairs]
    return Image.fromarray(np.vstack([np.hstack(cells[at : at + COLUMNS]) for at in range(0, len(cells), COLUMNS)]))


def main() -> None:
    normalize, analyzer, real, synthetic = normalizing("guided"), Analyzer(normalizer="none"), [], []
    for rgb, mpp in labs():
        pair, is_nucleus = (rgb, normalize(rgb, mpp)), analyzer(rgb, mpp).labels > 0
        real.append([cv2.resize(each[:480, :480], (200, 200), interpolation=cv2.INTER_AREA) for each in pair])
        synthetic.append([painted(each, is_nucleus) for each in pair])
    WORK.mkdir(parents=True, exist_ok=True)
    sheet(real).save(WORK / "labs.png")
    sheet(synthetic).save(ROOT / "docs/labs.jpg", quality=88, subsampling=0)


if __name__ == "__main__":
    main()
