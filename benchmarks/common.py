"""What the benchmarks share: where the data is, and how results are printed."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("STAINSEG_DATA", ROOT.parent / "shared" / "data"))
WORK = ROOT / "out" / "benchmarks"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print()


def stainseg(*words: object, **options: object) -> None:
    """Run the command as a user would. Training resumes, so a benchmark that is repeated skips what is done."""
    flags = [f"--{name}={value}" for name, value in options.items()]
    subprocess.run([sys.executable, "-m", "stainseg_monai", *map(str, words), *flags], check=True)
