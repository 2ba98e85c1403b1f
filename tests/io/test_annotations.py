import json

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.annotations.reading import read_annotations
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.nuclei.outlines import trace
from stainseg_monai.training import LabelledFields
from stainseg_monai.training.data.fields import load_fields
from stainseg_monai.workflows.evaluation import score_model


def geojson(rings, key="geometry"):
    shapes = [{"type": "Polygon", "coordinates": [np.asarray(ring).tolist()]} for ring in rings]
    return [{"type": "Feature", "geometry": shapes[0], key: shape, "properties": None} for shape in shapes]


def asap(rings):
    def points(ring):
        return "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(ring)).replace(".", ",")

    body = "".join(
        f'<Annotation Type="Polygon"><Coordinates>{points(ring)}</Coordinates></Annotation>' for ring in rings
    )
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def imagescope(rings):
    vertices = ("".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring) for ring in rings)
    body = "".join(f"<Region><Vertices>{points}</Vertices></Region>" for points in vertices)
    return f"<Annotations><Annotation><Regions>{body}</Regions></Annotation></Annotations>"


WRITERS = {
    "collection.geojson": lambda rings: json.dumps({"type": "FeatureCollection", "features": geojson(rings)}),
    "list.JSON": lambda rings: "\ufeff" + json.dumps(geojson(rings)),
    "cells.geojson": lambda rings: json.dumps(geojson(rings, "nucleusGeometry")),
    "asap.xml": asap,
    "imagescope.xml": imagescope,
}


@pytest.fixture
def rings(tissue):
    return trace(np.pad(tissue[1], 1))[0].closed_rings()


def field_from(tmp_path, rgb, text):
    tifffile.imwrite(tmp_path / "a.tif", rgb, tile=(128, 128))
    (tmp_path / "a.geojson").write_text(text)
    (tmp_path / "index.csv").write_text("image,label,mpp,split\na.tif,a.geojson,0.25,val")
    (field,) = load_fields(LabelledFields(tmp_path).validation)
    return field


@pytest.mark.parametrize("name", WRITERS)
def test_outlines_give_back_their_mask(name, rings, tissue, tmp_path):
    (tmp_path / name).write_text(WRITERS[name](rings), encoding="utf-8")
    assert segmentation_scores(read_labels(tmp_path / name, tissue[0]), tissue[1])["aji"] > 0.999


def test_a_drawn_region_bounds_what_is_annotated(rings, tissue, tmp_path):
    region = shapely.Polygon([(100, 50), (700, 50), (100, 500)])
    inside = [ring for ring in rings if region.intersects(shapely.Polygon(ring))]
    field = field_from(tmp_path, tissue[0], json.dumps(geojson([region.exterior.coords, *inside])))
    assert field["box"] == [100, 50, 700, 500]
    assert 0.45 < (field["label"] < 0).mean() < 0.5
    assert segmentation_scores(tissue[1][50:500, 100:700], field["label"])["aji"] > 0.999


def test_evaluation_scores_each_drawn_region(analyzer, rings, tissue, tmp_path):
    regions = [shapely.box(0, 0, 300, 500).exterior.coords, shapely.box(400, 20, 800, 500).exterior.coords]
    tifffile.imwrite(tmp_path / "a.tif", tissue[0])
    (tmp_path / "a.xml").write_text(asap([*regions, *rings]))
    (tmp_path / "index.csv").write_text("image,label,mpp\na.tif,a.xml,0.25")
    scores = score_model(analyzer, tmp_path)
    assert sorted(name for name, _ in scores.rows) == ["a at 0,0", "a at 400,20"]
    assert scores.overall["aji"] > 0.65


def test_without_a_region_the_unmarked_part_of_an_image_is_not_background(rings, tissue, tmp_path):
    field = field_from(tmp_path, tissue[0], json.dumps(geojson([ring for ring in rings if ring[0, 0] < 400])))
    assert field["image"].shape[1] < 450


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "cannot be read as annotations"),
        ('{"type": "LineString", "coordinates": [[3, 4], [9, 9]]}', "only lines"),
        (json.dumps(geojson([[(0, 0), (800, 0), (800, 500), (0, 0)]])), "too large for nuclei"),
        (json.dumps(geojson([[(5000, 0), (5020, 0), (5020, 20), (5000, 0)]])), "outside its image"),
    ],
)
def test_unusable_annotations_name_the_cause(text, cause, tissue, tmp_path):
    with pytest.raises(StainsegError, match=f"a.geojson: .*{cause}"):
        field_from(tmp_path, tissue[0], text)


def test_an_empty_collection_means_no_nuclei(tissue, tmp_path):
    assert not field_from(tmp_path, tissue[0], '{"type": "FeatureCollection", "features": []}')["label"].any()


def test_negative_pixels_of_a_mask_are_unannotated(tissue, tmp_path):
    partial = (tissue[1] > 0).astype(np.int16)
    partial[:, 500:] = -1
    tifffile.imwrite(tmp_path / "a.tif", partial)
    labels = read_labels(tmp_path / "a.tif", tissue[0])
    assert np.array_equal(np.sign(labels), partial)
    assert labels.max() > 10


def test_real_annotation_files_parse(real_data):
    for file in (real_data / "formats/annotations").glob("*/*"):
        assert len(read_annotations(file).as_labels()), file


def test_real_imagescope_outlines_match_their_published_mask(real_data):
    name, split = "TCGA-HT-8564-01Z-00-DX1", real_data / "nuclei/monuseg/test"
    labels = read_labels(
        real_data / f"formats/annotations/imagescope/{name}.xml", read_image(split / f"images/{name}.jpg")
    )
    assert segmentation_scores(labels, np.asarray(Image.open(split / f"labels/{name}.png")))["pq"] > 0.8
