"""What do coarse pixels, blur and a wrong pixel size do, and are they flagged? python benchmarks/flags.py [PART...]

The parts are `spacing`, `blur`, `scale` and `ordinary`. All use training images only.
"""

import csv
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from common import DATA, print_table

from stainseg_monai import Analyzer
from stainseg_monai.analysis import cover
from stainseg_monai.analysis.outputs.quality import QualitySink
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain.flags import FLAGS

ANALYZER = Analyzer(normalizer="none", workers=1)
FIELDS = ("nuclei/monuseg/train", "nuclei/consep/train", "nuclei/tnbc/train")
cover.MAX_COUNTING_MPP = np.inf  # the limit is what `spacing` measures


def images(folder: str, most: int) -> Iterator[tuple[np.ndarray, float]]:
    """Up to `most` images from all over a set, with the pixel size that its index gives, or else 0.25 µm."""
    index = DATA.joinpath(*folder.split("/")[:2], "index.csv")
    rows = csv.DictReader(index.read_text().splitlines()) if index.exists() else []
    sizes = {Path(row["image"]).name: float(row["mpp"]) for row in rows if row.get("mpp")}
    files = sorted(file for file in (DATA / folder).rglob("*.jp*g") if "test" not in file.parts)
    for file in files[:: -(-len(files) // most)]:
        yield read_image(file), sizes.get(file.name, 0.25)


def analysed(rgb: np.ndarray, mpp: float) -> tuple[np.ndarray, float, list[str]]:
    """The nuclei's areas in µm², the tissue's area in mm², and the flags."""
    analysis = ANALYZER.prepare(ArraySlide(rgb), PixelSize(mpp, mpp))
    sink, tiles = QualitySink(Path(), analysis), list(analysis.results(lambda tile: None))
    for tile in tiles:
        sink.add(sink.encode(tile), 1)
    areas = np.concatenate([tile.table["area_um2"] for tile in tiles])
    whole = areas[~np.concatenate([tile.table["on_border"] for tile in tiles]).astype(bool)]
    measures = {"area_um2_median": np.median(whole) if len(whole) else None}
    sink.finish(summary := {"nuclei": len(areas), "notes": [], "measures": measures})
    return areas, sum(tile.cover.tissue_mm2 for tile in tiles), summary["flags"]


def fields() -> list[tuple[np.ndarray, float]]:
    return [field for folder in FIELDS for field in images(folder, 7)]


def spacing() -> None:
    rows, originals = [], fields()
    truth = np.concatenate([analysed(*field)[0] for field in originals])
    for mpp in (0.5, 1.0, 8 / 6, 1.6, 2.0):
        reduced = (
            cv2.resize(rgb, None, fx=own / mpp, fy=own / mpp, interpolation=cv2.INTER_AREA) for rgb, own in originals
        )
        areas = np.concatenate([analysed(rgb, mpp)[0] for rgb in reduced])
        rows.append((mpp, f"{len(areas) / len(truth) - 1:+.1%}", f"{areas.mean() / truth.mean() - 1:+.1%}"))
    print_table(["µm/px", "Count", "Mean area"], rows)


def blur() -> None:
    """The left half of each field is blurred."""
    rows, originals = [], fields()
    sharp = [analysed(np.ascontiguousarray(rgb[:, rgb.shape[1] // 2 :]), mpp) for rgb, mpp in originals]
    whole = [analysed(*field) for field in originals]
    for sigma in (1.0, 2.0, 4.0):
        results = []
        for rgb, mpp in originals:
            blurred, half = rgb.copy(), np.s_[:, : rgb.shape[1] // 2]
            blurred[half] = cv2.GaussianBlur(rgb, (0, 0), sigma / mpp)[half]
            results.append(analysed(blurred, mpp))
        (count, area), (all_count, all_area), (_, sharp_area) = (
            np.sum([(len(areas), mm2) for areas, mm2, _ in run], axis=0) for run in (results, whole, sharp)
        )
        flagged = np.mean(["blur" in flags for *_, flags in results])
        left_out, density = (all_area - area) / (all_area - sharp_area), count / area / (all_count / all_area) - 1
        rows.append((sigma, f"{flagged:.0%}", f"{left_out:.0%}", f"{density:+.1%}"))
    print_table(["Gaussian blur, µm", "Images flagged", "Blurred tissue left out", "Error in density"], rows)


def scale() -> None:
    originals = fields()
    shares = {
        factor: np.mean(["scale" in analysed(rgb, mpp * factor)[2] for rgb, mpp in originals]) for factor in (0.5, 1, 2)
    }
    print_table(
        ["Stated over true pixel size", "Flagged"], [(factor, f"{share:.0%}") for factor, share in shares.items()]
    )


def ordinary() -> None:
    sets = [
        *DATA.glob("nuclei/*/train"),
        *DATA.glob("types/*/train"),
        *DATA.glob("unlabelled/*"),
        *DATA.glob("stain/*"),
    ]
    rows = []
    for folder in sorted(str(path.relative_to(DATA)) for path in sets if path.is_dir()):
        flags = [analysed(*image)[2] for image in images(folder, 30)]
        counts = Counter(flag for raised in flags for flag in raised)
        rows.append([folder, len(flags), sum(map(bool, flags)), *(counts[flag] for flag in FLAGS)])
    print_table(["Set", "Images", "Flagged", *FLAGS], [*rows, ["All", *np.sum([row[1:] for row in rows], axis=0)]])


if __name__ == "__main__":
    for part in sys.argv[1:] or ("spacing", "blur", "scale", "ordinary"):
        {"spacing": spacing, "blur": blur, "scale": scale, "ordinary": ordinary}[part]()
