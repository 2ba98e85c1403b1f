"""Normalizers that are learnt unpaired on the mitos training cases, and scored on pairs of scans.

python benchmarks/two_scanners.py SPLIT [STEPS] [SEEDS] [GAN...]

With `train`, each training case is scored by what was learnt on the other two: choose settings by that. With `test`,
the test cases are scored by what was learnt on all three.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
from common import DATA, WORK, print_table
from gans import OVERLAYS, UNTRAINED, trained

from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.io.tables import write_table
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.metrics.structure import structure_scores
from stainseg_monai.stain.methods import METHOD_NAMES
from stainseg_monai.transforms import NormalizeStain
from stainseg_monai.workflows.baking import bake_generator

MPP, MITOS, FOLDER = 0.25, DATA / "stain" / "mitos", WORK / "two_scanners"
DIRECTIONS = {"there": ("aperio", "hamamatsu"), "back": ("hamamatsu", "aperio")}
FINDER = Analyzer(normalizer="none")

Run = tuple[str, int, Callable]  # a row of the table, a seed, and the normalizer


def tiles(split: str, scanner: str, cases: list[str]) -> list[Path]:
    return [file for case in cases for file in sorted((MITOS / split / scanner).glob(f"{case}_*"))]


def cases_of(split: str) -> list[str]:
    return sorted({file.name.split("_")[0] for file in (MITOS / split / "aperio").iterdir()})


@cache
def nuclei_of(file: Path) -> np.ndarray:
    return FINDER(read_image(file), MPP).labels


def scores(normalize: Callable, file: Path, twin: Path) -> list[float]:
    before, wanted = read_image(file), read_image(twin)
    after = normalize(before)
    colours, nuclei = colour_scores(after, wanted), segmentation_scores(FINDER(after, MPP).labels, nuclei_of(file))
    sharpness, edges = structure_scores(wanted, after)["sharpness"], structure_scores(before, after)["edges"]
    return [colours["psnr"], colours["ssim"], sharpness, edges, nuclei["pq"]]


def normalizers(way: str, learnt_on: list[str], steps: int, seeds: int, gans: list[str]) -> Iterator[Run]:
    """A method is fitted to each tile, as a generator's colour map is, and also once to the training cases."""
    folder, (source, target) = FOLDER / "_".join(learnt_on), DIRECTIONS[way]
    manifests = {scanner: folder / f"{scanner}.csv" for scanner in DIRECTIONS["there"]}
    for scanner, manifest in manifests.items():
        write_table(manifest, ["image", "mpp"], [[file, MPP] for file in tiles("train", scanner, learnt_on)])
    yield "none", 0, lambda rgb: rgb
    for method in METHOD_NAMES:
        normalize = NormalizeStain(method, reference=manifests[target], mpp=MPP)
        yield f"{method}, fitted to each tile", 0, normalize
        yield f"{method}, fitted once", 0, normalize.fit(tiles("train", source, learnt_on))
    centres = {"source_dir": manifests["aperio"], "target_dir": manifests["hamamatsu"]}
    for name in gans:
        for seed in range(1 if name == UNTRAINED else seeds):
            bundle = trained(name, steps, seed, folder, **centres)[way]
            yield name, seed, NormalizeStain(bundle, mpp=MPP)
            if name == "HDGAN":
                bake_generator(bundle, manifests[source], bundle / "baked.cube")
                yield "HDGAN, baked", seed, NormalizeStain(bundle / "baked.cube")


def row(name: str, by_seed: dict[int, list[list[float]]]) -> list[str]:
    runs = [np.mean(of_tiles, axis=0) for of_tiles in by_seed.values()]
    cells = [f"{mean:.{digits}f}" for mean, digits in zip(np.mean(runs, axis=0), (2, 3, 2, 2, 2), strict=True)]
    if len(runs) > 1:
        spreads = np.std(runs, axis=0, ddof=1)
        cells[:2] = f"{cells[0]} ± {spreads[0]:.2f}", f"{cells[1]} ± {spreads[1]:.3f}"
    return [name, *cells]


def main(split: str, steps: str = "400", seeds: str = "1", *gans: str) -> None:
    training = cases_of("train")
    folds = [[case] for case in training] if split == "train" else [cases_of(split)]
    for way, (source, target) in DIRECTIONS.items():
        found: dict[str, dict[int, list]] = defaultdict(lambda: defaultdict(list))
        for scored in folds:
            learnt_on = [case for case in training if case not in scored]
            pairs = list(zip(tiles(split, source, scored), tiles(split, target, scored), strict=True))
            for name, seed, run in normalizers(
                way, learnt_on, int(steps), int(seeds), [*gans] or [UNTRAINED, *OVERLAYS]
            ):
                found[name][seed] += [scores(run, *pair) for pair in pairs]
        print_table(
            [f"{source.title()} → {target.title()}", "PSNR", "SSIM", "Sharpness", "Edges kept", "Nuclei kept"],
            [row(name, by_seed) for name, by_seed in found.items()],
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
