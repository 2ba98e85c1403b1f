"""stainseg beside its peers, on tiles and on whole slides, in one run: python benchmarks/speed.py

Needs Linux and an idle machine. The first run also installs the peers and trains two models, for 20 minutes.
With the argument `brief`, it only times `fast` and `fast-lean` against StarDist, on tiles and by the command.
"""

import json
import sys
import time
from pathlib import Path

from chart import draw_chart
from common import DATA, ROOT, Cost, emptied, measure, print_table
from equal_time import MINUTES, MONUSEG, our_scores, stardist_scores
from mosaics import MPP, SLIDE_SIDE, TILES, build_slide
from peers import on_one_thread, seconds_a_tile, stardist_python

from stainseg_monai import Analyzer
from stainseg_monai.core.process import tune_process
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.workflows.evaluation import score_model

TILE_MM2 = MPP**2
ANALYZERS = {
    "`fast`": {},
    "`fast-lean`": {"model": "fast-lean"},
    "`fast`, precision `f32`": {"precision": "f32"},
    "`fast`, quality `high`": {"quality": "high"},
    "`teacher`": {"model": "teacher"},
    "`student`": {"model": "student"},
    "`fast`, normalizer `hdgan`": {"normalizer": "hdgan"},
}


def tile_seconds(**options: str) -> float:
    tune_process()
    analyzer, tiles = (
        Analyzer(device="cpu", **options),
        [read_image(file) for file in TILES] * (4 if options in ({}, {"model": "fast-lean"}) else 1),
    )
    analyzer(tiles[0], MPP)
    started = time.process_time()
    for tile in tiles:
        analyzer(tile, MPP)
    return (time.process_time() - started) / len(tiles)


def run_command(image: Path, *options: object, as_bundle: bool = False) -> tuple[Cost, dict]:
    output, root = emptied("results"), ROOT / "bundles" / "stainseg_fast"
    words = ["stainseg_monai", "run", image, *options, "--output", output, "--device", "cpu"]
    if as_bundle:
        words = ["monai.bundle", "run", "--config_file", root / "configs/inference.yaml", "--bundle_root", root]
        words += ["--dataset_dir", image, "--output_dir", output, "--device_name", "cpu"]
    return measure(sys.executable, "-m", *words), json.loads(next(output.glob("*/summary.json")).read_text())


def time_commands(stardist_per_mm2: float, brief: bool = False) -> None:
    large, real = build_slide(SLIDE_SIDE), DATA / "formats" / "slides"
    two_outputs = "--outputs", "geojson,table"
    runs = {
        "One 1000² tile": run_command(TILES[0], "--mpp", MPP),
        "40×, dense, larger": run_command(large),
        "The same with `--outputs geojson,table`": run_command(large, *two_outputs),
        "The same by the bundle's command": run_command(large, as_bundle=True),
        "The same with `fast-lean`": run_command(large, "--model", "fast-lean"),
        "The same with `fast-lean`, to those two outputs": run_command(large, "--model", "fast-lean", *two_outputs),
        "40×, dense, JPEG 2000": run_command(build_slide(SLIDE_SIDE // 2, compression="jpeg2000")),
        "CMU-1-Small-Region.svs": run_command(real / "CMU-1-Small-Region.svs"),
    }
    if not brief:
        runs |= {
            "40×, dense": run_command(build_slide(SLIDE_SIDE // 4)),
            "40×, a fifth tissue": run_command(build_slide(SLIDE_SIDE, sparse=True)),
            "20×, dense": run_command(build_slide(SLIDE_SIDE // 2, mpp=0.5)),
            "TCGA-CR-7395, JPEG 2000, as 20×": run_command(real / "TCGA-CR-7395-01A-01-TS1.svs", "--mpp", 0.5),
        }
    rows = []
    for name, (cost, summary) in runs.items():
        pixels = summary["width"] * summary["height"] / 1e6
        rate = cost.cpu / (pixels * summary["mpp"] ** 2)
        sizes = f"{pixels:.0f}", f"{summary['nuclei']:,}"
        rows.append(
            [name, *sizes, f"{rate:.2f}", f"{stardist_per_mm2 / rate:.1f}×", f"{cost.wall:.1f}", f"{cost.gb:.2f}"]
        )
    print_table(["`stainseg run`", "Mpx", "Nuclei", "CPU-s per mm²", "Speed", "Wall s", "Peak GB"], rows)


def brief() -> None:
    stardist = on_one_thread(stardist_python(), "stardist_peer.py", *TILES)["StarDist"]
    seconds = {"StarDist": stardist, "`fast`": tile_seconds(), "`fast-lean`": tile_seconds(model="fast-lean")}
    rows = [[name, f"{value / TILE_MM2:.3g}", f"{stardist / value:.3g}×"] for name, value in seconds.items()]
    print_table(["1000² tiles", "CPU-s per mm²", "Speed"], rows)
    time_commands(stardist / TILE_MM2, brief=True)


def main() -> None:
    trained = {"StarDist": stardist_scores(), "The fast network": our_scores()}
    print_table(
        [f"Trained for {MINUTES} minutes", *trained["StarDist"]], [[n, *s.values()] for n, s in trained.items()]
    )

    seconds = seconds_a_tile(TILES) | {name: tile_seconds(**options) for name, options in ANALYZERS.items()}
    seconds["`fast`, held to AVX2"] = on_one_thread(sys.executable, "speed.py", "tiles", ONEDNN_MAX_CPU_ISA="AVX2")["s"]
    speeds = {name: seconds["StarDist"] / value for name, value in seconds.items()}
    print_table(
        ["1000² tiles", "CPU-s per mm²", "Speed"],
        [[name, f"{seconds[name] / TILE_MM2:.3g}", f"{speed:.3g}×"] for name, speed in speeds.items()],
    )
    time_commands(seconds["StarDist"] / TILE_MM2)

    def aji(**options: str) -> float:
        return score_model(Analyzer(normalizer="none", **options), MONUSEG, "test").overall["aji"]

    ours = {
        "fast": (speeds["`fast`"], aji()),
        "fast-lean": (speeds["`fast-lean`"], aji(model="fast-lean")),
        "fast-research": (speeds["`fast`"], aji(model="fast-research")),
        "fast-research, quality high": (speeds["`fast`, quality `high`"], aji(model="fast-research", quality="high")),
    }
    theirs = {f"StarDist, trained for {MINUTES} minutes": (1.0, trained["StarDist"]["aji"])}
    draw_chart(ROOT / "docs" / "accuracy_speed.svg", ours, theirs, {n: speeds[n] for n in ("InstanSeg", "HoVerNet")})


if __name__ == "__main__":
    if sys.argv[1:] == ["tiles"]:
        print(json.dumps({"s": tile_seconds()}))
    else:
        brief() if sys.argv[1:] == ["brief"] else main()
