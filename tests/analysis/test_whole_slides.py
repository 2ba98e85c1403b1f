import json
import tracemalloc

import nibabel
import numpy as np
import tifffile

from stainseg_monai import Analyzer
from stainseg_monai.analysis.outputs.writing import analyse_file, open_sinks
from stainseg_monai.analysis.rows import RowQueue, TileRows
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.stain.density import from_density
from stainseg_monai.stain.synthetic import STAINS, synthetic_tissue


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def test_every_small_core_on_dim_glass_is_analysed_even_if_the_overview_misses_it(tmp_path):
    rgb, core = np.full((2100, 2100, 3), 244, np.uint8), synthetic_tissue(64, 64)[0]
    corners = [(0, 0), (992, 992), (2032, 480), (320, 2032)]
    for y, x in corners:
        rgb[y : y + 64, x : x + 64] = core
    with tifffile.TiffWriter(tmp_path / "array.tif") as tiff:
        tiff.write((rgb * (0.8, 0.8, 0.72)).astype(np.uint8), tile=(256, 256))
        tiff.write(np.full((132, 132, 3), 195, np.uint8), tile=(256, 256), subfiletype=1)
    folder = analyse_file(Analyzer(), tmp_path / "array.tif", tmp_path, 0.5, "labels,tissue")
    labels = tifffile.imread(folder / "labels.ome.tif")
    assert all(len(np.unique(labels[y : y + 64, x : x + 64])) > 3 for y, x in corners)
    assert summary_of(folder)["tissue_mm2"] < 2 * 4 * (64 * 0.5) ** 2 / 1e6


def test_a_fit_with_one_stain_falls_back_and_says_so(tmp_path):
    analyzer = Analyzer(normalizer="vahadane", device="cpu")
    eosin = np.random.default_rng(0).uniform(0.3, 0.9, (80, 80, 1)) * STAINS[1]
    tifffile.imwrite(tmp_path / "eosin.tif", from_density(eosin).astype(np.uint8))
    assert "typical hue" in summary_of(analyse_file(analyzer, tmp_path / "eosin.tif", tmp_path, 0.5))["notes"][0]


def test_ids_past_sixteen_bits_reach_every_file(analyzer, tissue, tmp_path):
    analysis = analyzer.prepare(open_slide(tissue[0]), PixelSize(0.25, 0.25))
    (tile,), first = analysis.results(), 70_000
    queue = RowQueue()
    (ready,) = *queue.add(TileRows.of(tile.table, tile.nuclei, tile.interior, tile.pixel_size)), *queue.finish()
    rows = ready._replace(first_id=first).complete()
    with open_sinks(analysis, tmp_path / "out", ["labels", "nifti", "table"]) as (_, sinks):
        for sink in sinks:
            sink.add(sink.encode(tile), first)
            sink.add_rows(sink.encode_rows(rows))
            sink.finish({})
    last = first + len(tile.nuclei) - 1
    assert tifffile.imread(tmp_path / "out/labels.ome.tif").max() == last
    assert nibabel.load(tmp_path / "out/labels.nii.gz").get_fdata().max() == last
    assert (tmp_path / "out/nuclei.csv").read_text().splitlines()[-1].startswith(f"{last},")


def test_neither_memory_nor_disk_holds_a_whole_slide(tmp_path, monkeypatch):
    monkeypatch.setattr("stainseg_monai.io.slides.levels.CACHED_PIXELS", 200_000)  # scaled down, as the tiles are
    monkeypatch.setattr("stainseg_monai.io.slides.slide.MAX_OVERVIEW_PIXELS", 0)
    analyzer, piece, peaks = Analyzer(tile_size=512, workers=1), synthetic_tissue(256, 256, 0.25)[0], []
    for rows in (17, 68):
        path = tmp_path / f"{rows}.tif"
        tifffile.imwrite(path, np.tile(piece, (rows, 4, 1)), tile=(256, 256), compression="jpeg")
        tracemalloc.start()
        folder = analyse_file(analyzer, path, tmp_path, 0.25, "normalized,geojson,table,labels")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.15 * peaks[0]
    assert sum(summary_of(folder)["files"].values()) < 0.6 * 68 * 4 * 256**2
