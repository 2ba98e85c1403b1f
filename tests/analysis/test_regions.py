import json

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.analysis.outputs.writing import analyse_file
from stainseg_monai.cli import main
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.annotations.regions import read_region
from stainseg_monai.io.slides.opening import open_slide, read_image
from tests.io.slides import leica_slide

OUTER, HOLE = [(100, 40), (700, 40), (700, 480), (100, 480)], [(300, 160), (500, 160), (500, 360), (300, 360)]
RING = shapely.Polygon(OUTER, [HOLE])


def qupath(path, geometry=RING):
    feature = {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": {"objectType": "annotation"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))


def asap(path):
    def annotation(points, group):
        coordinates = "".join(f'<Coordinate Order="{i}" X="{x},0" Y="{y}"/>' for i, (x, y) in enumerate(points))
        return f'<Annotation Type="Polygon" PartOfGroup="{group}"><Coordinates>{coordinates}</Coordinates></Annotation>'

    both = annotation(OUTER, "Tumor") + annotation(HOLE, "Exclusion")
    path.write_text(f"<ASAP_Annotations><Annotations>{both}</Annotations></ASAP_Annotations>", encoding="utf-16")


def imagescope(path):
    def region(points, negative):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Region NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    path.write_text(
        f"<Annotations><Annotation><Regions>{region(OUTER, 0)}{region(HOLE, 1)}</Regions></Annotation></Annotations>"
    )


def mask(step, convert=lambda inside: inside.astype(np.uint8)):
    y, x = np.mgrid[step / 2 : 523 : step, step / 2 : 810 : step]
    return lambda path: Image.fromarray(convert(shapely.contains_xy(RING, x, y))).save(path)


REGIONS = {
    "qupath.GeoJSON": qupath,
    "asap.xml": asap,
    "imagescope.xml": imagescope,
    "ones.tif": mask(1),
    "half.png": mask(2, lambda inside: inside),
    "lossy.jpg": mask(1, lambda inside: inside * np.uint8(255)),
    "clear.png": mask(
        1, lambda inside: np.dstack([np.full_like(inside, 255, np.uint8)] * 3 + [inside * np.uint8(255)])
    ),
}


@pytest.mark.parametrize("name", REGIONS)
def test_a_region_keeps_just_its_nuclei_and_changes_no_colour(name, analyzer, tissue, tile_file, tmp_path):
    REGIONS[name](tmp_path / name)
    folder = analyse_file(analyzer, tile_file, tmp_path, 0.25, "table,labels,normalized,report", region=tmp_path / name)
    whole = analyzer(tissue[0], 0.25)
    inside = shapely.contains_xy(RING, whole.table["x_px"], whole.table["y_px"])
    table = np.genfromtxt(folder / "nuclei.csv", delimiter=",", names=True)
    assert 20 < inside.sum() == len(table) < whole.count
    assert np.allclose(table["hematoxylin"], whole.table["hematoxylin"][inside], atol=1e-3)
    assert np.array_equal(tifffile.imread(folder / "labels.ome.tif") > 0, np.append(False, inside)[whole.labels])
    assert np.array_equal(read_image(folder / "normalized.ome.tif"), whole.normalized)
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["tissue_mm2"] <= summary["quality"]["searched_mm2"] == pytest.approx(RING.area / 16e6, rel=0.1)
    assert summary["settings"]["region"] == name


@settings(max_examples=3)
@given(st.integers(1, 809), st.integers(1, 809))
def test_two_regions_that_share_a_border_share_no_nucleus(tissue, tmp_path_factory, top, bottom):
    folder, counts, slide = tmp_path_factory.mktemp("halves"), [], open_slide(tissue[0])
    analyzer = Analyzer(normalizer="none", tile_size=256)
    for edge in (0, 810):
        qupath(folder / "half.json", shapely.Polygon([(edge, 0), (top, 0), (bottom, 523), (edge, 523)]))
        analysis = analyzer.prepare(slide, PixelSize(0.25, 0.25), region=read_region(folder / "half.json", slide))
        counts.append(sum(len(tile.nuclei) for tile in analysis.results()))
    assert sum(counts) == analyzer(tissue[0], 0.25).count


def test_a_manifest_gives_one_slide_a_folder_for_each_region(tile_file, tmp_path):
    qupath(tmp_path / "ring.json")
    qupath(tmp_path / "hole.json", shapely.Polygon(HOLE))
    (tmp_path / "cores.csv").write_text("image,region\ntile.png,ring.json\ntile.png,hole.json\ntile.png,ring.json\n")
    for _ in range(2):
        assert main(["run", str(tmp_path / "cores.csv"), "--output", str(tmp_path / "out"), "--mpp", "0.25"]) == 0
    summaries = [json.loads(file.read_text()) for file in sorted(tmp_path.glob("out/*/summary.json"))]
    assert [summary["settings"]["region"] for summary in summaries] == ["ring.json", "hole.json"]


def test_the_saved_tissue_mask_serves_as_a_region(analyzer, tile_file, tmp_path):
    first = analyse_file(analyzer, tile_file, tmp_path / "a", 0.25, "tissue")
    second = analyse_file(analyzer, tile_file, tmp_path / "b", 0.25, "summary", region=first / "tissue.png")
    whole, masked = (json.loads((folder / "summary.json").read_text()) for folder in (first, second))
    assert masked["nuclei"] == whole["nuclei"]
    assert masked["quality"]["searched_mm2"] == pytest.approx(whole["tissue_mm2"], rel=0.03)
    assert whole["tissue_mm2"] < 0.9 * whole["quality"]["searched_mm2"]


def test_qupaths_regions_count_from_the_scanned_corner(tissue, tmp_path):
    qupath(tmp_path / "corner.json", shapely.box(0, 0, 10, 10))
    with open_slide(leica_slide(tmp_path / "a.scn", tissue[0][:150, :230], 320, 160)) as slide:
        assert read_region(tmp_path / "corner.json", slide).contains(
            np.array([5, 325]), np.array([5, 165])
        ).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("a.json", lambda path: qupath(path, shapely.Point(5, 5)), "no outline with an area"),
        ("a.json", lambda path: qupath(path, shapely.box(9000, 0, 9100, 50)), "lies outside"),
        ("a.png", lambda path: Image.new("L", (523, 810), 255).save(path), "proportions"),
        ("a.png", lambda path: Image.new("L", (810, 523)).save(path), "all black"),
        ("a.qpdata", lambda path: path.write_text("?"), "cannot be read"),
        ("a.xml", lambda path: None, "no such file"),
    ],
)
def test_a_region_that_selects_nothing_is_refused(name, save, cause, tissue, tmp_path):
    save(tmp_path / name)
    with pytest.raises(StainsegError, match=f"{name}: .*{cause}"):
        read_region(tmp_path / name, open_slide(tissue[0]))
