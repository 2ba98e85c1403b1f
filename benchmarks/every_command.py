"""Time each command that trains nothing, on a small and a larger input: python benchmarks/every_command.py [WORD...]

With words, only the rows whose title holds one of them run. The small input is one field of CoNSeP's training split,
and the larger is a slide of 25 such fields or, for commands that take tiles, ten of them. Needs Linux.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import tifffile
from common import DATA, ROOT, emptied, measure, print_table

from stainseg_monai.io.slides.opening import read_image

FIELDS, BUNDLE = DATA / "nuclei/consep/train", ROOT / "bundles/stainseg_fast"
# Later rows read what `run` wrote.
COMMANDS = {
    "run": "stainseg_monai run {slide} --output {out}/run",
    "run, again": "stainseg_monai run {slide} --output {out}/run",
    "run, tiles": "stainseg_monai run {tiles} --output {out}/tiles --mpp 0.25",
    "run, by the bundle": "monai.bundle run --config_file {bundle}/configs/inference.yaml --bundle_root {bundle} "
    "--dataset_dir {slide} --output_dir {out}/bundle",
    "normalize": "stainseg_monai normalize {slide} --output {out}/normalize",
    "normalize, tiles": "stainseg_monai normalize {tiles} --output {out}/normalized_tiles --mpp 0.25",
    "styles": "stainseg_monai styles {tiles} --output {out}/styles",
    "evaluate a model": "stainseg_monai evaluate --labelled {labelled} --mpp 0.25 --report {out}/scores.html",
    "evaluate a run": "stainseg_monai evaluate --predictions {out}/tiles --labels {labelled}/labels",
    "evaluate colours": "stainseg_monai evaluate --images {out}/run --targets {slide}",
    "evaluate a normalizer": "stainseg_monai evaluate --images {slide} --normalizer guided",
    "export": "stainseg_monai export --normalizer teacher --source {slide} --output {out}/map.cube",
    "attention": "stainseg_monai attention {tiles} --output {out}/attention --mpp 0.25",
    "pseudolabel": "stainseg_monai pseudolabel {slide} --output {out}/patches --patches {patches}",
}


def inputs(name: str, tiles: int, fields_a_side: int) -> dict[str, Path | int]:
    folder, images = emptied(f"every_command/{name}"), sorted((FIELDS / "images").iterdir())
    for kind in ("images", "labels"):
        (folder / "labelled" / kind).mkdir(parents=True)
        for file in sorted((FIELDS / kind).iterdir())[:tiles]:
            shutil.copyfile(file, folder / "labelled" / kind / file.name)
    fields = np.array([read_image(file) for file in images[: fields_a_side**2]])
    rgb = np.vstack([np.hstack(row) for row in np.split(fields, fields_a_side)])
    layout = {"tile": (256, 256), "compression": "jpeg", "resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(folder / "slide.tif", rgb, **layout)
    paths = {"slide": "slide.tif", "labelled": "labelled", "tiles": "labelled/images", "out": "out"}
    return {name: folder / path for name, path in paths.items()} | {"bundle": BUNDLE, "patches": 4 * tiles}


def main(words: list[str]) -> None:
    sizes, rows = [inputs("small", 1, 1), inputs("larger", 10, 5)], []
    for title, command in COMMANDS.items():
        if not words or any(word in title for word in words):
            costs = [
                measure(sys.executable, "-m", *(word.format(**size) for word in command.split())) for size in sizes
            ]
            rows.append([title, *(f"{figure:.2f}" for cost in costs for figure in (cost.cpu, cost.gb))])
    print_table(["Command", "Small: CPU-s", "Peak GB", "Larger: CPU-s", "Peak GB"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
