import csv
import json
import shutil

import nibabel
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.analysis.outputs import analyse_file
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.stain.colour_map import ColourMap

SINKS = "normalized,geojson,table,regions,report,labels,nifti,cube,tissue,asap"


def names(folder):
    return sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))


def test_all_outputs_tell_the_same_story(tile_file, tissue, tmp_path):
    analyzer = Analyzer(tile_size=150)
    expected = analyzer(tissue[0], 0.25)
    folder = analyse_file(analyzer, tile_file, tmp_path / "out", 0.25, SINKS)

    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["nuclei"], summary["mpp"]) == (expected.count, 0.25)
    np.testing.assert_array_equal(tifffile.imread(folder / "labels.ome.tif"), expected.labels, strict=True)
    assert np.array_equal(nibabel.load(folder / "labels.nii.gz").get_fdata().T, expected.labels)
    with open_slide(folder / "normalized.ome.tif") as slide:
        assert np.array_equal(slide.read(slide.bounds), expected.normalized)
        assert slide.pixel_size() == (0.25, 0.25)
    assert np.abs(ColourMap.from_cube(folder / "colour_map.cube")(tissue[0]) - np.int16(expected.normalized)).max() <= 1

    features = json.loads((folder / "nuclei.geojson").read_text())["features"]
    rows = list(csv.DictReader((folder / "nuclei.csv").read_text().splitlines()))
    assert len(features) == len(rows) == expected.count > 40
    for feature, row in zip(features, rows, strict=True):
        polygon, (y, x) = shapely.geometry.shape(feature["geometry"]), np.nonzero(expected.labels == int(row["id"]))
        assert polygon.is_valid
        assert feature["properties"]["measurements"]["id"] == int(row["id"])
        assert shapely.distance(polygon, shapely.points(x + 0.5, y + 0.5)).max() < 2
        assert polygon.area == pytest.approx(len(x), rel=0.06)
        assert [float(row[key]) for key in ("x_px", "y_px", "area_um2")] == pytest.approx(
            [x.mean() + 0.5, y.mean() + 0.5, len(x) / 16], abs=0.001
        )


def test_normalization_evens_out_hematoxylin_density(analyzer, tissue):
    pale = np.rint(245 * (tissue[0] / 245) ** 0.6).astype(np.uint8)
    plain = Analyzer(normalizer="none")

    def ratio(analyse):
        return np.divide(*(np.median(analyse(rgb, 0.25).table["hematoxylin"]) for rgb in (pale, tissue[0])))

    assert ratio(plain) == pytest.approx(0.6, abs=0.05)
    assert ratio(analyzer) > 0.8


def test_a_blank_image_gets_valid_empty_files(analyzer, tmp_path):
    Image.new("RGB", (70, 40), "white").save(tmp_path / "blank.png")
    folder = analyse_file(analyzer, tmp_path / "blank.png", tmp_path / "out", 0.5, SINKS)
    assert json.loads((folder / "nuclei.geojson").read_text())["features"] == []
    assert (folder / "nuclei.csv").read_text().count("\n") == 1
    assert "Too little H&amp;E" in (folder / "report.html").read_text()


def test_the_report_stands_alone_and_keeps_names_as_text(analyzer, tile_file, tmp_path):
    odd = tile_file.rename(tmp_path / "<img onerror=x>.png")
    page = (analyse_file(analyzer, odd, tmp_path / "out", 0.25) / "report.html").read_text()
    assert "&lt;img onerror=x&gt;" in page
    assert "<img onerror" not in page
    assert page.count("src=") == page.count('src="data:') >= 4
    assert page.count("href=") == page.count('href="#') + page.count('href="data:')


def test_inputs_with_one_stem_keep_apart_across_runs(analyzer, tile_file, tmp_path):
    twin = shutil.copy(tile_file, tmp_path / "tile.tif")
    folders = [analyse_file(analyzer, path, tmp_path / "out", 0.25, []) for path in (tile_file, twin, twin, tile_file)]
    assert folders[0] == folders[3] == tmp_path / "out/tile"
    assert folders[1] == folders[2] != folders[0]


def test_a_rerun_drops_stale_outputs_but_keeps_the_users_files(analyzer, tile_file, tmp_path):
    folder = analyse_file(analyzer, tile_file, tmp_path / "out", 0.25)
    assert set(names(folder)) - {"left_out.png"} == {
        *("normalized.ome.tif", "nuclei.csv", "nuclei.geojson", "regions.csv", "report.html", "summary.json")
    }
    (folder / "notes.txt").write_text("mine")
    analyse_file(analyzer, tile_file, tmp_path / "out", 0.26, "table")
    assert names(folder) == ["notes.txt", "nuclei.csv", "summary.json"]


def test_itk_lays_the_nifti_labels_over_the_image(analyzer, tile_file, tissue, tmp_path):
    sitk = pytest.importorskip("SimpleITK")
    labels = sitk.ReadImage(analyse_file(analyzer, tile_file, tmp_path, 0.25, "nifti") / "labels.nii.gz")
    picture = sitk.ReadImage(tile_file)
    picture.SetSpacing((0.25 / 1000,) * 2)  # ITK measures in millimetres
    on_picture = sitk.Resample(labels, picture, interpolator=sitk.sitkNearestNeighbor)
    assert np.array_equal(sitk.GetArrayFromImage(on_picture), analyzer(tissue[0], 0.25).labels)


def test_a_failure_part_way_leaves_the_earlier_result(analyzer, tissue, tmp_path):
    path = tmp_path / "slide.tif"
    tifffile.imwrite(path, np.tile(tissue[0], (4, 3, 1)), tile=(256, 256), compression="jpeg")
    folder = analyse_file(analyzer, path, tmp_path / "out", 0.25, "table")
    before = (folder / "nuclei.csv").read_bytes()
    with tifffile.TiffFile(path) as tiff:
        last = tiff.pages.first.dataoffsets[-1]
    path.write_bytes(path.read_bytes()[:last].ljust(path.stat().st_size, b"\0"))
    with pytest.raises(StainsegError, match="damaged"):
        analyse_file(analyzer, path, tmp_path / "out", 0.25)
    assert names(tmp_path / "out") == ["slide"]
    assert (folder / "nuclei.csv").read_bytes() == before
