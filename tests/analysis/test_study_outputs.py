"""Types, measures and regions in every format, each read by the library that people would read it with."""

import csv
import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.analysis.outputs import analyse_file
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.nuclei.types import as_rgb, type_colours
from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.synthetic import synthetic_tissue

pd = pytest.importorskip("pandas")

SPATIALDATA_PYTHON = os.environ.get("STAINSEG_SPATIALDATA_PYTHON")
TYPES = ("epithelial", "immune", "stromal")
OUTPUTS = "geojson,table,regions,parquet,anndata,asap"
REGIONS = {'=A,"1"': ("Tumor", shapely.box(300, 0, 603, 523)), "B-2": ("Stroma", shapely.Point(610, 260).buffer(190))}


@pytest.fixture(scope="module")
def tissue():
    """Without glass, so that a region's tissue is all of its area."""
    return synthetic_tissue(523, 810, mpp=0.25, seed=1)


@pytest.fixture(scope="module")
def typed():
    """The real detector, but with types that go by stripes, so that all three occur whatever the weights."""
    analyzer = Analyzer(device="cpu", tile_size=256)
    decode = analyzer.detector.decode

    def decode_by_stripe(maps, placement):
        nuclei = decode(maps, placement)
        return nuclei.with_attributes(type=(nuclei.centroids[1] // 70 % 3).astype(int)) if len(nuclei) else nuclei

    analyzer.detector.decode = decode_by_stripe
    return analyzer


@pytest.fixture(scope="module")
def whole(typed, tissue):
    return typed(tissue[0], 0.25)


@pytest.fixture(scope="module")
def folder(typed, tissue, tmp_path_factory):
    work = tmp_path_factory.mktemp("study")
    Image.fromarray(tissue[0]).save(work / "tile.png")
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {"name": name, "classification": {"name": kind}},
        }
        for name, (kind, shape) in REGIONS.items()
    ]
    (work / "regions.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return analyse_file(typed, work / "tile.png", work / "out", 0.25, OUTPUTS, region=work / "regions.geojson")


@pytest.fixture(scope="module")
def table(folder):
    return pd.read_csv(folder / "nuclei.csv")


def test_the_first_columns_keep_their_places_and_the_csv_holds_the_results_values(whole, table):
    assert list(table)[:12] == [
        *("id", "x_px", "y_px", "area_um2", "perimeter_um", "major_axis_um", "minor_axis_um", "eccentricity"),
        *("hematoxylin", "confidence", "type", "type_confidence"),
    ]
    assert list(table) == list(whole.table)
    assert table["id"].tolist() == list(range(1, len(table) + 1))
    everywhere = pd.DataFrame(whole.table)
    inside = everywhere[
        shapely.contains_xy(shapely.union_all([s for _, s in REGIONS.values()]), everywhere.x_px, everywhere.y_px)
    ]
    for name in set(table) - {"id", "type", "region", "nearest_neighbour_um"}:
        np.testing.assert_allclose(table[name], inside[name], atol=0.0006, err_msg=name)
    assert table["type"].tolist() == inside["type"].tolist()
    assert table["type_confidence"].between(1 / 3, 1).all()
    assert set(table["region"]) == {'\'=A,"1"', "B-2"}  # the apostrophe keeps a spreadsheet from running it


def test_stain_and_neighbour_measures_match_a_direct_calculation(typed, whole, tissue):
    reference, table, ids = typed.normalizer.reference, whole.table, whole.table["id"]
    glass = ColourSample.of(open_slide(tissue[0])).glass
    density = to_density(whole.normalized, glass)
    hematoxylin, eosin = density @ reference.hematoxylin_weights, density @ reference.eosin_weights
    assert table["hematoxylin"] == pytest.approx(ndimage.mean(hematoxylin, whole.labels, ids), rel=0.05)
    halved = cv2.resize(whole.normalized[:522], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    on_grid = to_density(halved, glass) @ reference.hematoxylin_weights, whole.labels[1::2, 1::2], ids
    assert table["hematoxylin"] == pytest.approx(ndimage.mean(*on_grid), abs=0.01)
    assert table["hematoxylin_sd"] == pytest.approx(ndimage.standard_deviation(*on_grid), abs=0.01)
    rings = [
        (away > 2.5) & (away <= 10.5) & (whole.labels == 0)
        for away in (ndimage.distance_transform_edt(whole.labels != n) for n in ids[::4])
    ]
    assert table["ring_eosin"][::4] == pytest.approx([eosin[ring].mean() for ring in rings], rel=0.1, abs=0.02)
    centroids = np.column_stack([table["x_um"], table["y_um"]])
    assert table["nearest_neighbour_um"] == pytest.approx(np.sort(cdist(centroids, centroids))[:, 1])


def test_overlapping_regions_each_count_their_own(folder, table):
    rows, summary = pd.read_csv(folder / "regions.csv"), json.loads((folder / "summary.json").read_text())
    assert list(rows)[:4] == ["region", "class", "nuclei", "tissue_mm2"]
    assert rows["class"].tolist() == ["Tumor", "Stroma"]
    assert rows["nuclei"].sum() > len(table) == summary["measures"]["nuclei"]
    assert summary["types"] == table["type"].value_counts().to_dict()
    assert list(summary["measures"]) == list(rows)[2:]
    immune = table[table["type"] == "immune"]
    for (_, shape), (_, row) in zip(REGIONS.values(), rows.iterrows(), strict=True):
        own = table[shapely.contains_xy(shape, table.x_px, table.y_px)]
        epithelial = own[own["type"] == "epithelial"]
        assert [row[f"{name}_nuclei"] for name in TYPES] == [(own["type"] == name).sum() for name in TYPES]
        assert row["tissue_mm2"] == pytest.approx(shape.area * 0.25**2 / 1e6, rel=0.005)
        assert row["immune_per_mm2"] == pytest.approx(row["immune_nuclei"] / row["tissue_mm2"], rel=0.001)
        assert row["immune_share"] == pytest.approx((own["type"] == "immune").mean(), abs=1e-4)
        distances = cdist(epithelial[["x_um", "y_um"]], immune[["x_um", "y_um"]]).min(axis=1)
        assert row["epithelial_near_immune_share"] == pytest.approx((distances <= 20).mean(), abs=1e-4)
        for name in ("area_um2", "circularity"):
            expected = own[name][own["on_border"] == 0].quantile([0.25, 0.5, 0.75])
            assert [row[f"{name}_{q}"] for q in ("q1", "median", "q3")] == pytest.approx(list(expected), abs=0.002)
    drawn = json.loads((folder / "regions.geojson").read_text())["features"]
    assert [feature["properties"]["name"] for feature in drawn] == list(REGIONS)


def test_geojson_and_asap_give_each_outline_its_class_and_colour(folder, table):
    features, colours = json.loads((folder / "nuclei.geojson").read_text())["features"], type_colours(TYPES)
    xml = ElementTree.parse(folder / "nuclei.xml")
    assert {group.get("Name"): group.get("Color") for group in xml.iter("Group")} == colours
    for feature, annotation, row in zip(features, xml.iter("Annotation"), table.itertuples(), strict=True):
        assert feature["properties"]["classification"] == {"name": row.type, "color": as_rgb(colours[row.type])}
        assert feature["properties"]["measurements"] == pytest.approx(
            {name: getattr(row, name) for name in ("id", "area_um2", "hematoxylin", "type_confidence")}, abs=0.051
        )
        assert (annotation.get("Name"), annotation.get("PartOfGroup")) == (str(row.id), row.type)
        points = [[float(point.get(axis)) for axis in "XY"] for point in annotation.iter("Coordinate")]
        assert [*points, points[0]] == feature["geometry"]["coordinates"][0]


@pytest.fixture(scope="module")
def untyped_and_blank(folder, tissue, bundle_of):
    """Two more results of the same cohort: one from a model without types, and one without nuclei."""
    from stainseg_monai.networks import FastNet
    from stainseg_monai.networks.loading import read_weights

    untyped = FastNet()
    untyped.load_state_dict(read_weights(Bundle.shipped("fast").weights), strict=False)
    work, analyzer = folder.parents[1], Analyzer(bundle_of(untyped, {"name": "FastNet"}), "none", device="cpu")
    Image.fromarray(tissue[0][:200, :200]).save(work / "untyped.png")
    Image.new("RGB", (40, 40), "white").save(work / "blank.png")
    return [analyse_file(analyzer, work / f"{name}.png", folder.parent, 0.25, OUTPUTS) for name in ("untyped", "blank")]


def test_a_model_without_types_leaves_those_columns_empty(untyped_and_blank):
    untyped, blank = untyped_and_blank
    rows = list(csv.DictReader((untyped / "nuclei.csv").read_text().splitlines()))
    assert {(row["type"], row["type_confidence"], row["region"]) for row in rows} == {("", "", "")}
    assert json.loads((untyped / "summary.json").read_text())["types"] == {}
    for result, count in ((untyped, len(rows)), (blank, 0)):
        (row,) = csv.DictReader((result / "regions.csv").read_text().splitlines())
        assert (row["region"], row["nuclei"], bool(row["area_um2_median"])) == ("whole slide", str(count), count > 0)


def test_geopandas_and_duckdb_read_a_cohort_as_one_table(folder, table, untyped_and_blank):
    geopandas, duckdb = pytest.importorskip("geopandas"), pytest.importorskip("duckdb")
    frame = geopandas.read_parquet(folder / "nuclei.parquet")
    assert frame.crs is None
    assert frame["type"].tolist() == table["type"].tolist()
    np.testing.assert_allclose(frame.area / 16, table["area_um2"], rtol=0.06)
    np.testing.assert_allclose(frame.centroid.x, table["x_px"], atol=1)
    query = "select slide, count(*), avg(type_confidence) from read_parquet(?) group by slide order by slide"
    counted = (
        duckdb.connect(config={"autoinstall_known_extensions": False})
        .execute(query, [f"{folder.parent}/*/nuclei.parquet"])
        .fetchall()
    )
    untyped = json.loads((untyped_and_blank[0] / "summary.json").read_text())["nuclei"]
    assert counted == [
        ("tile", len(table), pytest.approx(table["type_confidence"].mean(), abs=0.001)),
        ("untyped", untyped, None),
    ]


def test_anndata_reads_the_measurements_with_their_places(folder, table, untyped_and_blank):
    anndata = pytest.importorskip("anndata")
    data = anndata.read_h5ad(folder / "nuclei.h5ad")
    np.testing.assert_allclose(data.to_df(), table[data.var_names], atol=0.001)
    np.testing.assert_allclose(data.obsm["spatial"], table[["x_um", "y_um"]], atol=0.001)
    assert data.obs["type"].tolist() == table["type"].tolist()
    assert list(data.obs["region"].cat.categories) == list(REGIONS)
    assert (data.uns["slide"], list(data.obs_names)) == ("tile", table["id"].astype(str).tolist())
    untyped, blank = (anndata.read_h5ad(result / "nuclei.h5ad") for result in untyped_and_blank)
    assert untyped.obs["type"].isna().all()
    assert blank.shape == (0, data.n_vars)


@pytest.mark.skipif(not SPATIALDATA_PYTHON, reason="SpatialData has its own environment; run make test-spatialdata")
def test_the_manuals_spatialdata_recipe_joins_outlines_and_table(folder, table, tmp_path, request):
    page = (request.config.rootpath / "docs/measurements.md").read_text(encoding="utf-8")
    (recipe,) = (block.partition("```")[0] for block in page.split("```python\n")[1:] if "SpatialData(" in block)
    shutil.copytree(folder, tmp_path / "out/slide")
    check = """
import spatialdata
study.write("study.zarr")
study = spatialdata.read_zarr("study.zarr")
immune = study["table"][study["table"].obs["type"] == "immune"]
print(study["nuclei"].loc[immune.obs["id"]].centroid.y.round(1).tolist())
"""
    done = subprocess.run([SPATIALDATA_PYTHON, "-c", recipe + check], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == pytest.approx(list(table.y_px[table["type"] == "immune"]), abs=1)


def test_a_missing_extra_is_named_before_any_work(typed, tile_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(StainsegError, match=r"'anndata' needs an extra.*\[formats\]"):
        analyse_file(typed, tile_file, tile_file.parent / "out", 0.25, "anndata")
    assert not (tile_file.parent / "out").exists()


def test_medians_at_20x_and_40x_agree(analyzer, real_data):
    rgb = np.array(Image.open(min((real_data / "nuclei/monuseg/train/images").iterdir())))
    fine, coarse = (
        analyzer(rgb, 0.25).table,
        analyzer(cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 0.5).table,
    )
    for name in set(fine) - {"id", "x_px", "y_px", "type", "region", "on_border", "orientation_deg"}:
        assert np.nanmedian(coarse[name]) == pytest.approx(np.nanmedian(fine[name]), rel=0.03), name
