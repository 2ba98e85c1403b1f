"""How well `stainseg run` uses many cores: python benchmarks/cores.py [SLIDE_SIDE [TILES [WORKERS]]]

Needs Linux and an idle machine. Each input runs once with one worker, and once with one for each core.

The serial share is the CPU time of the command's own process over that of all processes. It includes starting, sampling
the stain and finishing, and also the parts of those that run on several threads, so it is an upper bound.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from cohorts import is_same, tile_folder
from common import emptied, print_table
from mosaics import MPP, SLIDE_SIDE, build_slide

from stainseg_monai.core.resources import usable_cores

# The command, with the CPU time of its own process noted while it has workers.
_TIMED = """
import json, resource, sys, time
from stainseg_monai.cli import main
from stainseg_monai.core.process_pool import ProcessPool

def noting(method):
    def noted(*args, **kwargs):
        marks.append(time.process_time())
        return method(*args, **kwargs)
    return noted

marks, ProcessPool.__init__, ProcessPool.close = [], noting(ProcessPool.__init__), noting(ProcessPool.close)
assert main(sys.argv[1:]) == 0
children = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
print(json.dumps([time.process_time(), marks[-1] - marks[0] if marks else 0, children]))
"""


class Run(NamedTuple):
    output: Path
    wall: float
    own_cpu: float
    own_cpu_beside_workers: float
    workers_cpu: float
    own_gb: float
    worker_gb: float


def run(inputs: Path, workers: int) -> Run:
    output = emptied(f"cores_{workers}")
    words = ["run", inputs, "--output", output, "--workers", workers, "--mpp", MPP, "--device", "cpu"]
    command, started = [sys.executable, "-c", _TIMED, *map(str, words)], time.perf_counter()
    process, own, worker = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error, subprocess.TimeoutExpired):
            own = max(own, process.memory_info().rss)
            worker = max([worker, *(child.memory_full_info().uss for child in process.children())])
            process.communicate(timeout=0.5)
    return Run(output, time.perf_counter() - started, *json.loads(process.communicate()[0]), own / 1e9, worker / 1e9)


def main(side: int = SLIDE_SIDE, tiles: int = 500, workers: int = usable_cores()) -> None:
    inputs = {f"A dense slide of {side**2 / 1e6:.0f} Mpx": build_slide(side), f"{tiles} tiles": tile_folder(tiles)}
    run(next(tile_folder(tiles).iterdir()), 1)  # so that Python and Jinja have compiled all that they will need
    columns = []
    for path in inputs.values():
        one, many = run(path, 1), run(path, workers)
        total = many.own_cpu + many.workers_cpu
        column = {
            f"Wall s with 1 worker; with {workers}": f"{one.wall:.1f}; {many.wall:.1f}",
            "Speed-up": f"{one.wall / many.wall:.2f}×",
            f"CPU-s with 1 worker; with {workers}": f"{one.own_cpu + one.workers_cpu:.1f}; {total:.1f}",
            "Serial share": f"{many.own_cpu / total:.1%}",
            "Of which before and after the workers, in CPU-s": f"{many.own_cpu - many.own_cpu_beside_workers:.2f}",
            "Serial share while they run": f"{many.own_cpu_beside_workers / total:.1%}",
            "GB of the command's process; of each worker, unshared": f"{many.own_gb:.2f}; {many.worker_gb:.2f}",
            "Outputs identical": "yes" if is_same(one.output, many.output) else "NO",
        }
        columns.append(column)
    print_table(["", *inputs], [[name, *(column[name] for column in columns)] for name in columns[0]])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
