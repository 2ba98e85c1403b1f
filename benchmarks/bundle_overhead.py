"""What the bundle's command costs beyond `stainseg run`: python benchmarks/bundle_overhead.py [SLIDE]"""

import sys

from common import ROOT, emptied, measure, print_table
from mosaics import build_slide

BUNDLE = ROOT / "bundles/stainseg_fast"


def main(slide: object = None) -> None:
    slide, python = slide or build_slide(10240), [sys.executable, "-m"]
    config = ["--config_file", BUNDLE / "configs/inference.yaml", "--bundle_root", BUNDLE, "--dataset_dir", slide]
    costs = {
        "`stainseg run`": measure(*python, "stainseg_monai", "run", slide, "--output", emptied("results")),
        "Importing `monai.bundle`": measure(sys.executable, "-c", "import monai.bundle, os; os._exit(0)"),
        "The bundle's command": measure(*python, "monai.bundle", "run", *config, "--output_dir", emptied("results")),
    }
    print_table(["", "Wall s", "CPU-s"], [[name, f"{c.wall:.1f}", f"{c.cpu:.1f}"] for name, c in costs.items()])


if __name__ == "__main__":
    main(*sys.argv[1:])
