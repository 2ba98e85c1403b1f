"""How fast is `stainseg view` on a slide with 2 million nuclei? python benchmarks/viewer_speed.py

One synthetic field is analysed, and its pixels, outlines and table are repeated to make the large result, once.
Chromium then opens the real server's page in a window of 1600×900, and is timed until each view is complete.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import orjson
import psutil
import tifffile
from common import WORK, emptied, print_table, stainseg
from playwright.sync_api import Page, sync_playwright

from stainseg_monai.io.codecs import encode_jpeg
from stainseg_monai.io.content import content_id
from stainseg_monai.stain.synthetic import synthetic_tissue

NUCLEI, SIDE, MPP, TILE = 2_000_000, 2048, 0.5, 512
FOLDER = WORK / "viewer"
COMPLETE = "#nuclei[aria-busy=false]"


def make_result() -> None:
    rgb, _ = synthetic_tissue(SIDE, SIDE, MPP, seed=1)
    small = emptied("viewer_field")
    small.mkdir(parents=True)
    tifffile.imwrite(small / "slide.tif", rgb)
    stainseg("run", small / "slide.tif", output=small, mpp=MPP)
    summary = json.loads((small / "slide/summary.json").read_bytes())
    across = math.ceil((NUCLEI / summary["nuclei"]) ** 0.5)
    corners = [(x * SIDE, y * SIDE) for y in range(across) for x in range(across)]

    (result := emptied("viewer") / "slide").mkdir(parents=True)
    write_pyramid(result / "normalized.ome.tif", rgb, across)
    os.link(result / "normalized.ome.tif", FOLDER / "slide.tif")
    repeat_table(small / "slide/nuclei.csv", result / "nuclei.csv", corners)
    repeat_outlines(small / "slide/nuclei.geojson", result / "nuclei.geojson", corners)
    size = {"width": across * SIDE, "height": across * SIDE}
    totals = {name: summary[name] * len(corners) for name in ("nuclei", "tissue_mm2")}
    types = {name: count * len(corners) for name, count in summary.get("types", {}).items()}
    summary |= {**size, **totals, "types": types, "scanned_area": {"x": 0, "y": 0, **size}}
    summary["content_id"] = content_id(FOLDER / "slide.tif", (across * SIDE) ** 2)
    (result / "summary.json").write_text(json.dumps(summary))


def write_pyramid(path: Path, rgb: np.ndarray, across: int) -> None:
    factors = [4**level for level in range(5)]
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
        for factor in factors:
            repeats = max(1, TILE * factor // SIDE)
            period = np.tile(
                cv2.resize(rgb, (SIDE // factor,) * 2, interpolation=cv2.INTER_AREA), (repeats, repeats, 1)
            )
            tiles = [[encode_jpeg(tile.copy()) for tile in np.hsplit(row, len(period) // TILE)]
                     for row in np.vsplit(period, len(period) // TILE)]  # fmt: skip
            side = across * SIDE // factor
            places = np.arange(math.ceil(side / TILE)) % len(tiles)
            stored = (tiles[row][column] for row in places for column in places)
            level = {"subifds": len(factors) - 1} if factor == 1 else {"subfiletype": 1, "metadata": None}
            tiff.write(stored, shape=(side, side, 3), dtype=np.uint8, tile=(TILE, TILE), compression="jpeg", **level)


def repeat_table(source: Path, target: Path, corners: list[tuple[int, int]]) -> None:
    header, *lines = source.read_text().splitlines(keepends=True)
    rows = [(float(x), float(y), rest) for _, x, y, rest in (line.split(",", 3) for line in lines)]
    with target.open("w") as file:
        file.write(header)
        for index, (left, top) in enumerate(corners):
            numbered = enumerate(rows, index * len(rows) + 1)
            file.writelines(f"{number},{x + left:.3f},{y + top:.3f},{rest}" for number, (x, y, rest) in numbered)


def repeat_outlines(source: Path, target: Path, corners: list[tuple[int, int]]) -> None:
    features = orjson.loads(source.read_bytes())["features"]
    rings = [np.array(feature["geometry"]["coordinates"][0]) for feature in features]
    vertices = np.concatenate(rings)
    shifted = vertices.copy()
    for feature, ring in zip(features, np.split(shifted, np.cumsum(list(map(len, rings)))[:-1]), strict=True):
        feature["geometry"]["coordinates"] = [ring]
    with target.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[\n')
        for index, corner in enumerate(corners):
            shifted[:] = (vertices + corner).round(3)
            for number, feature in enumerate(features, index * len(features) + 1):
                feature["properties"]["measurements"]["id"] = number
            file.write((b",\n" if index else b"") + orjson.dumps(features, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1])
        file.write(b"\n]}\n")


def clocks(server: psutil.Process) -> np.ndarray:
    """Seconds on the wall, of the server's CPU, and of Chromium's."""
    chromium = [child for child in psutil.Process().children(recursive=True) if "chrom" in child.name()]
    cpu = [sum(sum(process.cpu_times()[:2]) for process in group) for group in ([server], chromium)]
    return np.array([time.perf_counter(), *cpu])


def measure(page: Page) -> None:
    started = clocks(psutil.Process()) * (1, 0, 1)
    command = [sys.executable, "-m", "stainseg_monai", "view", str(FOLDER), "--port=0"]
    server = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, "BROWSER": "true"})
    rows = []

    def view(name: str, *actions: Callable[[], object]) -> None:
        costs = []
        for action in actions:
            before = clocks(server) if rows else started
            page.evaluate("document.querySelector('#nuclei')?.removeAttribute('aria-busy')")
            action()
            page.wait_for_function("selector => document.querySelector(selector)", arg=COMPLETE, timeout=200_000)
            costs.append(clocks(server) - before)
        rows.append([name, len(costs), *np.median(costs, axis=0), np.max(costs, axis=0)[0]])

    try:
        url = next(word for word in server.stdout.readline().split() if word.startswith("http"))
        view("First, from the command's start: the whole slide", lambda: page.goto(url))
        corner = page.locator(".overview").bounding_box()
        places = np.random.default_rng(0).uniform(0.1, 0.9, (3, 10, 2)) * corner["width"] + (corner["x"], corner["y"])
        for scale, jumps in zip((0.25, 0.8, 8), places.tolist(), strict=True):
            page.goto("about:blank")
            page.goto(f"{url}#x=9000&y=9000&scale={scale}")
            page.wait_for_selector(COMPLETE, timeout=200_000)
            view(f"Another place, at {scale} µm a screen pixel", *(lambda at=at: page.mouse.click(*at) for at in jumps))
        view("Colour by a measurement not yet used", lambda: page.select_option("#colour", "area_um2"))
        peak = next(line for line in Path(f"/proc/{server.pid}/status").read_text().splitlines() if "VmHWM" in line)
    finally:
        server.kill()
    print_table(["View", "Views", "Median s", "Server's CPU s", "Chromium's CPU s", "Slowest s"], rows)
    print(f"The server's peak memory was {int(peak.split()[1]) / 1e6:.2f} GB.")


def main() -> None:
    if not (FOLDER / "slide/summary.json").exists():
        make_result()
    sizes = ", ".join(f"{file.name} {file.stat().st_size / 1e9:.2f} GB" for file in (FOLDER / "slide").glob("n*"))
    print(f"{json.loads((FOLDER / 'slide/summary.json').read_bytes())['nuclei']:,} nuclei: {sizes}\n")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        measure(browser.new_page(viewport={"width": 1600, "height": 900}))
        browser.close()


if __name__ == "__main__":
    main()
