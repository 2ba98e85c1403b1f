"""Normalizers learnt unpaired on mitos `train`, and scored on its test pairs: python benchmarks/two_scanners.py"""

from collections.abc import Callable

import numpy as np
from common import DATA, WORK, print_table
from gans import OVERLAYS, SEEDS, trained

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.metrics.structure import structure_scores
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.methods import METHODS
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.workflows.baking import bake_generator

MINUTES, MPP = 1.5, 0.25
MITOS, FOLDER = DATA / "stain" / "mitos", WORK / "two_scanners"
DIRECTIONS = {"there": ("aperio", "hamamatsu"), "back": ("hamamatsu", "aperio")}
CENTRES = {"source": MITOS / "train/aperio", "target": MITOS / "train/hamamatsu", "mpp": MPP}
FINDER = Analyzer(normalizer="none")


def scores(normalize: Callable, source: str, target: str) -> np.ndarray:
    rows = []
    for file in sorted((MITOS / "test" / source).iterdir()):
        before, wanted = read_image(file), read_image(MITOS / "test" / target / file.name)
        after = normalize(before)
        colours, nuclei = colour_scores(after, wanted), [FINDER(rgb, MPP).labels for rgb in (after, before)]
        kept = structure_scores(before, after)["edges"], segmentation_scores(*nuclei)["pq"]
        rows.append([colours["psnr"], colours["ssim"], structure_scores(wanted, after)["sharpness"], *kept])
    return np.mean(rows, axis=0)


def generator(bundle: object) -> Callable:
    analyzer = Analyzer(normalizer=bundle)
    return lambda rgb: analyzer(rgb, MPP).normalized


def row(name: str, runs: list[np.ndarray]) -> list[str]:
    spreads = np.std(runs, axis=0, ddof=1) if len(runs) > 1 else None
    cells = [f"{mean:.{digits}f}" for mean, digits in zip(np.mean(runs, axis=0), (2, 3, 2, 2, 2), strict=True)]
    if spreads is not None:
        cells[:2] = f"{cells[0]} ± {spreads[0]:.2f}", f"{cells[1]} ± {spreads[1]:.3f}"
    return [name, *cells]


def main() -> None:
    bundles = {
        name: [
            trained(name, seed, FOLDER, minutes=MINUTES, **CENTRES) for seed in SEEDS[: 1 if "without" in name else 3]
        ]
        for name in OVERLAYS
    }
    bundles["HDGAN, five minutes"] = [trained("HDGAN", 0, FOLDER / "longer", minutes=5, **CENTRES)]
    for way, (source, target) in DIRECTIONS.items():
        sample = ColourSample.of_images(sorted((MITOS / "train" / source).iterdir()))
        reference = Reference.open(MITOS / "train" / target)
        normalizers = {"none": [lambda rgb: rgb], **{name: [reference.colour_map(sample, name)] for name in METHODS}}
        normalizers |= {name: [generator(run[way]) for run in runs] for name, runs in bundles.items()}
        normalizers["HDGAN, baked"] = []
        for run in bundles["HDGAN"]:
            bake_generator(run[way], MITOS / "train" / source, run[way] / "baked.cube", MPP)
            normalizers["HDGAN, baked"].append(ColourMap.from_cube(run[way] / "baked.cube"))
        print_table(
            [f"{source.title()} → {target.title()}", "PSNR", "SSIM", "Sharpness", "Edges kept", "Nuclei kept"],
            [row(name, [scores(run, source, target) for run in runs]) for name, runs in normalizers.items()],
        )


if __name__ == "__main__":
    main()
