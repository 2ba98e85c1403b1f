"""Cohorts on disk, and runs in processes of their own."""

import csv
import subprocess
import sys

from PIL import Image

from stainseg_monai.stain.synthetic import synthetic_tissue


def make_cohort(folder, count, side=120):
    folder.mkdir(parents=True)
    for seed in range(count):
        Image.fromarray(synthetic_tissue(side, side + 40, seed=seed, glass=0.1)[0]).save(folder / f"slide{seed}.png")
    return folder


def words(inputs, output, *more):
    return ["run", str(inputs), "--output", str(output), "--mpp", "0.5", *map(str, more)]


def table(output, name="cohort.csv"):
    with (output / name).open(encoding="utf-8-sig") as file:
        return {f"{row['input']} {row['scene']}".strip(): row for row in csv.DictReader(file)}


def written(output, name="summary.json"):
    """Changes for each result folder whose file of that name is written anew."""
    return {file.parent.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in output.glob(f"*/{name}")}


def start(arguments, before="", **options):
    """`before` is Python that runs first."""
    # A test run in the background inherits a disregard of Ctrl-C, which a terminal's commands do not have.
    heed = "import signal, sys\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    code = f"{heed}\n{before}\nfrom stainseg_monai.cli import main\nsys.exit(main(sys.argv[1:]))"
    return subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=subprocess.PIPE, text=True, **options)


def contents(folder):
    """Every file's bytes, and every folder, hidden ones too."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
