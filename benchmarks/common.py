"""What the benchmarks share: where the data is, how commands are run and timed, and how results are printed."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("STAINSEG_DATA", ROOT.parent / "shared" / "data"))
WORK = ROOT / "out" / "benchmarks"
_MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""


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


class Cost(NamedTuple):
    wall: float
    cpu: float
    gb: float


def measure(*command: object) -> Cost:
    """Seconds and peak memory of a command, with its start-up and its worker processes."""
    # A child starts with its parent's peak, so a small process in between reads the figures.
    words, started = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)], time.perf_counter()
    process, together = psutil.Popen(words, cwd=ROOT, stdout=subprocess.PIPE), 0
    while process.poll() is None:
        with suppress(psutil.Error, subprocess.TimeoutExpired):
            together = max(together, sum(child.memory_full_info().pss for child in process.children(recursive=True)))
            process.communicate(timeout=0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    cpu, kilobytes = process.communicate()[0].split()
    return Cost(time.perf_counter() - started, float(cpu), max(int(kilobytes) / 1e6, together / 1e9))


def emptied(name: str) -> Path:
    """An output folder in which a run finds nothing finished."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name
