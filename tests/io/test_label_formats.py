"""Every form of a label gives the same nuclei, and classes where it has any."""

import gzip
import json
import zipfile

import numpy as np
import pytest
import roifile
import scipy.io
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage

from stainseg_monai import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.annotations.classes import matching_type, read_class_names
from stainseg_monai.io.annotations.fields import class_names_in, field_boxes, read_field_labels
from stainseg_monai.io.annotations.instances import pieces_of
from stainseg_monai.io.annotations.pairing import is_label_beside_image, pair_labels
from stainseg_monai.io.annotations.reading import Canvas, read_annotations
from stainseg_monai.io.slides.orientation import Orientation
from stainseg_monai.metrics.segmentation import segmentation_scores

SLIDE = Canvas("field.tif", Box(0, 0, 320, 240))
# Three hundred nuclei, more than 8 bits can number. Every other one touches its right neighbour.
BOXES = [(16 * x + 2 + 5 * (x % 2 == 0), 16 * y + 3) for y in range(15) for x in range(20)]
NUCLEI = [shapely.box(x, y, x + 11, y + 8) for x, y in BOXES]
NAMES = ["Tumor", "Immune cells", "Größe <3>"]
CLASSES = [NAMES[index % 3] for index in range(len(NUCLEI))]
TRUTH = np.zeros((240, 320), np.uint16)
for number, (x, y) in enumerate(BOXES, start=1):
    TRUTH[y : y + 8, x : x + 11] = number
TYPES = np.where(TRUTH > 0, (TRUTH - 1) % 3 + 1, 0).astype(np.uint8)
NUMBERED = {str(number): name for number, name in enumerate(NAMES, start=1)}


def feature(geometry, class_name=None, **properties):
    properties |= {"classification": {"name": class_name}} if class_name else {}
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def as_json(document):
    return lambda path: path.write_text(json.dumps(document))


def picture(values):
    return lambda path: Image.fromarray(values).save(path)


def zipped(members):
    def save(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return save


def layers(named):
    def region(shape):
        return "<Region><Vertices>{}</Vertices></Region>".format(
            "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in shape.exterior.coords)
        )

    body = "".join(
        f'<Annotation Name=""><Attributes><Attribute Name="{name.replace("<", "&lt;")}"/></Attributes>'
        f"<Regions>{''.join(map(region, shapes))}</Regions></Annotation>"
        for name, shapes in named.items()
    )
    return lambda path: path.write_text(f"<Annotations>{body}</Annotations>", encoding="utf-8")


def coco(segmentations):
    return as_json(
        {
            "images": [{"id": 7, "file_name": "other.png"}, {"id": 8, "file_name": "tiles\\field.png"}],
            "categories": [{"id": index, "name": name} for index, name in enumerate(NAMES)],
            "annotations": [
                {"image_id": 7, "category_id": 0, "segmentation": [[0, 0, 90, 0, 90, 90]]},
                *({"image_id": 8, "category_id": n % 3, "segmentation": each} for n, each in enumerate(segmentations)),
            ],
        }
    )


def run_lengths(x, y):
    return {"size": [240, 320], "counts": [x * 240 + y, *[8, 232] * 10, 8, (320 - x - 10) * 240 - y - 8]}


FEATURES = list(map(feature, NUCLEI, CLASSES))
BY_CLASS = {name: NUCLEI[index::3] for index, name in enumerate(NAMES)}
COLOURS = np.vstack([[255, 255, 255], np.random.default_rng(0).integers(0, 200, (23, 3))]).astype(np.uint8)
CLASSED = {
    "plain.geojson": as_json(FEATURES),
    "merged.geojson": as_json([feature(shapely.MultiPolygon(shapes), name) for name, shapes in BY_CLASS.items()]),
    "nested.geojson": as_json(feature(shapely.box(0, 0, 320, 240), "Stroma", childObjects=FEATURES)),
    "packed.geojson.GZ": lambda path: path.write_bytes(gzip.compress(json.dumps(FEATURES).encode())),
    "qupath.zip": zipped({"a.geojson": json.dumps(FEATURES), "__MACOSX/._a.geojson": "?"}),
    "layers.xml": layers(BY_CLASS),
    "polygons.json": coco([np.ravel(shape.exterior.coords).tolist()] for shape in NUCLEI),
    "runs.json": coco(run_lengths(*corner) for corner in BOXES),
    "maps.mat": lambda path: scipy.io.savemat(path, {"inst_map": TRUTH.astype(float), "type_map": TYPES}),
    "list.mat": lambda path: scipy.io.savemat(path, {"inst_map": TRUTH, "inst_type": np.arange(300)[:, None] % 3 + 1}),
    "stack.npy": lambda path: np.save(path, np.dstack([TRUTH, TYPES])),
}
UNCLASSED = {
    "background_one.png": picture(TRUTH + 1),
    "background_white.png": picture(TRUTH - np.uint16(1)),
    "wrapped.bmp": picture(np.where(TRUTH > 0, (TRUTH - 1) % 255 + 1, 0).astype(np.uint8)),
    "colours.png": picture(COLOURS[np.where(TRUTH > 0, TRUTH % 23 + 1, 0)]),
    "planes.tiff": lambda path: tifffile.imwrite(path, TRUTH[None, None]),
    "array.npy": lambda path: np.save(path, TRUTH),
    "RoiSet.zip": zipped(
        {f"{n}.roi": roifile.ImagejRoi.frompoints(list(s.exterior.coords)).tobytes() for n, s in enumerate(NUCLEI)}
    ),
}


def read(tmp_path, name, save, as_="label", slide=SLIDE, **others):
    save(tmp_path / name)
    return read_field_labels(slide, **{as_: tmp_path / name}, **others)


def classes_in_order(field):
    return field.classes[np.argsort(TRUTH[tuple(field.centres.astype(int).T[::-1])])].tolist()


@pytest.mark.parametrize("name", CLASSED | UNCLASSED)
def test_every_form_gives_the_same_nuclei_and_classes(name, tmp_path):
    field = read(tmp_path, name, (CLASSED | UNCLASSED)[name], classes=NUMBERED)
    assert segmentation_scores(TRUTH, field.instances)["aji"] == 1
    assert classes_in_order(field) == (CLASSES if name in CLASSED else [""] * 300)


def test_cocos_compressed_runs_are_read(tmp_path):
    # Runs of 482, 3, 237, 2, 238 and 1, in the encoding of pycocotools.
    field = read(tmp_path, "a.json", coco([{"size": [240, 320], "counts": "R?3]7O1O"}]))
    assert np.argwhere(field.instances.T).tolist() == [[2, 2], [2, 3], [2, 4], [3, 2], [3, 3], [4, 2]]


def test_a_nucleus_that_another_cuts_in_two_stays_one(tmp_path):
    cut = TRUTH.copy()
    cut[3:11, 11:14] = 301
    assert segmentation_scores(cut, read(tmp_path, "a.png", picture(cut)).instances)["aji"] == 1


def test_a_map_of_classes_is_not_taken_for_instances(tmp_path):
    with pytest.raises(StainsegError, match="belongs under types"):
        read(tmp_path, "a.png", picture(TYPES))


@given(arrays(np.int64, (7, 9), elements=st.integers(-1, 3)))
def test_pieces_are_the_connected_patches_of_each_value(values):
    expected = sum(
        np.where(values == value, 100 * value + ndimage.label(values == value, np.ones((3, 3)))[0], 0)
        for value in (1, 2, 3)
    )
    pieces = pieces_of(values)
    assert segmentation_scores(pieces.ids, expected)["pq"] == 1
    assert np.array_equal(np.append(0, pieces.values)[pieces.ids], values.clip(0))


@pytest.mark.parametrize("word", ["Ignore*", "Ambiguous", "exclusion"])
@pytest.mark.parametrize("name", ["a.geojson", "a.xml"])
def test_an_ignored_area_is_neither_learnt_nor_scored(word, name, tmp_path):
    area = shapely.box(60, 40, 170, 130)
    outlined = [shape for shape in NUCLEI if not shape.intersects(area)]
    save = (
        layers({"": outlined, word: [area]})
        if "xml" in name
        else as_json([*map(feature, outlined), feature(area, word)])
    )
    field = read(tmp_path, name, save)
    assert (~field.annotated).sum() == (field.instances[40:130, 60:170] < 0).sum() == area.area
    assert len(field.centres) == len(outlined)
    assert field_boxes(SLIDE, tmp_path / name) == [SLIDE.bounds]
    assert segmentation_scores(TRUTH, field.instances)["aji"] == 1


@pytest.mark.parametrize("origin", [(0, 0), (400, 300)])
def test_geojson_may_count_from_the_scanned_area_or_from_the_slide(origin, tmp_path):
    slide = Canvas("a.scn", Box(0, 0, 900, 700), scanned=Box(400, 300, 720, 540))
    save = as_json([feature(shapely.transform(shape, lambda points: points + origin)) for shape in NUCLEI])
    assert np.array_equal(read(tmp_path, "a.geojson", save, slide=slide).instances[300:540, 400:720], TRUTH)


@pytest.mark.parametrize("name", ["plain.geojson", "layers.xml"])
def test_outlines_turn_with_an_image_that_has_an_orientation_tag(name, tmp_path):
    slide = Canvas("a.tif", Box(0, 0, 240, 320))
    slide.orientation = Orientation.of_tag(6)
    turned = read(tmp_path, name, CLASSED[name], slide=slide).instances
    assert segmentation_scores(turned, np.rot90(TRUTH, -1))["aji"] == 1


def table(header, row, separator=","):
    rows = [row.format(x=x + 5, y=y + 4, name=CLASSES[n], number=n % 3 + 1) for n, (x, y) in enumerate(BOXES)]
    return lambda path: path.write_text("\n".join([header, *rows]).replace("|", separator), encoding="utf-8")


POINTS = {
    "plain.csv": table("x|y|type", "{x}|{y}|{number}"),
    "excel.CSV": table("My points\n\nClass|Y|X", "{number},0|{y},5|{x},5", ";"),
    "qupath.tsv": table("x|y|class|name|color", "{x}.5|{y}.5|{name}||-1", "\t"),
    "qupath.geojson": as_json([feature(shapely.multipoints(shapely.centroid(s)), n) for n, s in BY_CLASS.items()]),
}


@pytest.mark.parametrize("name", POINTS)
def test_points_give_classes_alone_or_to_outlines(name, tmp_path):
    alone = read(tmp_path, name, POINTS[name], "points", classes=NUMBERED)
    assert alone.instances is None
    assert classes_in_order(alone) == CLASSES
    discs = alone.type_map(NAMES)
    assert np.array_equal(discs[discs > 0], TYPES[discs > 0])
    assert (discs > 0).sum() == 13 * 300
    outlined = read(tmp_path, "a.png", picture(TRUTH), points=tmp_path / name, classes=NUMBERED)
    assert np.array_equal(outlined.type_map(NAMES), TYPES)


def test_a_type_map_classes_only_the_nuclei_that_it_marks(tmp_path):
    some = np.where(TRUTH <= 40, TYPES, 0).astype(np.uint8)
    alone = read(tmp_path, "types.png", picture(some), "types")
    assert (alone.instances, alone.class_names) == (None, ("1", "2", "3"))
    assert np.array_equal(alone.type_map("123"), some)
    field = read(tmp_path, "a.png", picture(TRUTH), types=tmp_path / "types.png", classes=NUMBERED)
    assert field.classes.tolist() == CLASSES[:40] + [""] * 260


def test_classes_can_be_merged_or_dropped_and_generic_ones_are_none(tmp_path):
    as_json([*FEATURES[:3], feature(NUCLEI[3], "Nuclei")])(tmp_path / "a.json")
    classes = read_class_names("tumor=big, Größe <3>=big,Immune cells=")
    assert read_field_labels(SLIDE, label=tmp_path / "a.json", classes=classes).classes.tolist() == [
        "big",
        "",
        "big",
        "",
    ]
    assert class_names_in(SLIDE, label=tmp_path / "a.json") == tuple(sorted(NAMES))


def test_a_box_around_points_is_their_region_and_far_clicks_get_fields_of_their_own(tmp_path):
    clicks = [feature(shape.centroid, "Tumor") for shape in NUCLEI[:6]]
    as_json([feature(shapely.box(0, 0, 100, 50)), *clicks])(tmp_path / "a.json")
    assert field_boxes(SLIDE, tmp_path / "a.json") == [Box(0, 0, 100, 50)]
    as_json([*clicks, feature(shapely.Point(50_000, 40_000))])(tmp_path / "a.json")
    assert [box.area for box in field_boxes(Canvas("a", Box(0, 0, 90_000, 90_000)), tmp_path / "a.json")] == [
        512**2
    ] * 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.json", '{"0": "background", "1": "a", "2": "b"}'),
        ("classes.json", '{"background": 0, "a": 1, "b": 2}'),
        ("classes.json", '{"0": ["nolabe", [0, 0, 0]], "1": ["a", [255, 0, 0]], "2": ["b", [0, 255, 0]]}'),
        ("classes.csv", "Name;Value\nbackground;0\na;1\nb;2.0\n"),
    ],
)
def test_a_file_beside_the_data_names_the_numbers(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_class_names(None, beside=tmp_path) == {"0": "", "1": "a", "2": "b"}
    assert read_class_names("1=c", beside=tmp_path) == {"1": "c"}


def test_a_class_matches_a_type_by_its_own_name_before_any_synonym():
    shipped = ["epithelial", "immune", "stromal"]
    named = ["Tumor", "Immune cells", "lymphocytes", "Stroma", "Mitosis"]
    assert [matching_type(name, shipped) for name in named] == ["epithelial", "immune", "immune", "stromal", "Mitosis"]
    assert matching_type("Tumor", ["epithelial", "tumor"]) == "tumor"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"x,y\n1,two", "line 2: 'two' is not a number"),
        ("a.csv", b"x,type\n1,2", "no column is headed 'y'"),
        ("a.csv", "x (µm),y (µm)\n1,2".encode(), "not in pixels"),
        ("a.csv", b"x,y\n1,nan", "not a finite number"),
        ("a.csv", b"x,y\n9000,9000", "outside its image"),
        ("a.zip", b"PK", "cannot be read as annotations"),
        ("a.roi", b"Iout", "cannot be read as annotations"),
        ("a.json.gz", gzip.compress(b"[1, 2, 3]")[:-6], "cannot be read as annotations"),
        ("a.mat", b"MATLAB 7.3", "MATLAB file|cannot be read"),
        ("a.npy", b"\x93NUMPY", "cannot be read as a mask"),
        ("a_seg.npy", b"", "Cellpose"),
        ("a.ndpa", b"<annotations/>", "needs a slide that records its pixel size"),
    ],
)
def test_a_bad_label_names_its_file_and_the_cause(name, content, cause, tmp_path):
    with pytest.raises(StainsegError, match=f"{name}.*({cause})"):
        read(tmp_path, name, lambda path: path.write_bytes(content))


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("stainseg_monai.io.annotations.reading.MAX_ANNOTATION_BYTES", 1000)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b" " * 5000))
    with pytest.raises(StainsegError, match="past the limit"):
        read_annotations(tmp_path / "a.json.gz")


def test_labels_pair_with_images_by_name(tmp_path):
    expected = {
        "a.png": "a.geojson.gz",
        "a_masks.png": "a_masks.npy",
        "b.v2.ome.tif": "b.v2_cp_masks.png",
        "c.ndpi": "c.ndpi.ndpa",
        "D.jpg": "d.mat",
        "field.tif": "all.json",
        "other.png": "all.json",
    }
    for name in expected.values():
        coco([])(tmp_path / name)
    pairs = pair_labels([tmp_path / "images" / name for name in [*expected, "lone.png"]], tmp_path)
    assert {image.name: label.name for image, label in pairs.items()} == expected
    (tmp_path / "a.png").touch()
    with pytest.raises(StainsegError, match="share a name"):
        pair_labels([tmp_path / "images/a.png"], tmp_path)
    assert [is_label_beside_image(tmp_path / name) for name in ("a_masks.npy", "b.v2_cp_masks.png")] == [True, False]
