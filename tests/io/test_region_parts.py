import gzip
import json

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.annotations.reading import Canvas
from stainseg_monai.io.annotations.regions import read_region
from tests.io.test_label_formats import as_json, feature

SLIDE = Canvas("a.tif", Box(0, 0, 200, 100), recorded_size=PixelSize(0.5, 0.5))
LEFT, RIGHT = shapely.box(0, 0, 100, 100), shapely.box(100, 0, 200, 100)
Y, X = np.mgrid[:100, :200].reshape(2, -1) + 0.5


def text(content):
    return lambda path: path.write_text(content)


def halo(kind, *points):
    vertices = "".join(f'<V X="{x}" Y="{y}"/>' for x, y in points)
    region = f'<Region Type="{kind}" NegativeROA="0"><Vertices>{vertices}</Vertices></Region>'
    return text(f'<Annotations><Annotation Name="Layer 1"><Regions>{region}</Regions></Annotation></Annotations>')


def ndpa(annotation):
    return text(f"<annotations><ndpviewstate><title>core</title>{annotation}</ndpviewstate></annotations>")


def palette(*colours):
    def save(path):
        picture = Image.fromarray((X < 100).reshape(100, 200).astype(np.uint8))
        picture.putpalette(np.ravel(colours).tolist())
        picture.save(path)

    return save


NANOMETRES = "".join(f"<point><x>{(x - 100) * 500}</x><y>{(y - 50) * 500}</y></point>" for x, y in LEFT.exterior.coords)
ON_WHITE = np.where((X < 100).reshape(100, 200, 1), np.uint8([200, 0, 0]), np.uint8(255))
LEFT_HALVES = {
    "packed.geojson.gz": lambda path: path.write_bytes(gzip.compress(json.dumps(feature(LEFT)).encode())),
    "tma.geojson": as_json([feature(s, objectType="tmaCore", isMissing=s is RIGHT) for s in (LEFT, RIGHT)]),
    "with_cells.geojson": as_json([feature(LEFT), feature(shapely.box(150, 5, 160, 15), objectType="detection")]),
    "ignored.geojson": as_json(feature(RIGHT, "Ignore*")),
    "polygon.annotations": halo("Polygon", *LEFT.exterior.coords),
    "rectangle.xml": halo("Rectangle", (0, 0), (100, 100)),
    "a.ndpi.ndpa": ndpa(f'<annotation type="freehand"><pointlist>{NANOMETRES}</pointlist></annotation>'),
    "indexed_on_white.png": palette((255, 255, 255), (200, 0, 0)),
    "indexed_on_black.png": palette((0, 0, 0), (255, 255, 255)),
    "rgb_on_white.png": lambda path: Image.fromarray(ON_WHITE).save(path),
}


def region_from(folder, name, save, slide=SLIDE):
    save(folder / name)
    return read_region(folder / name, slide)


@pytest.mark.parametrize("name", LEFT_HALVES)
def test_every_form_of_a_region_selects_the_same_half(name, tmp_path):
    region = region_from(tmp_path, name, LEFT_HALVES[name])
    assert np.array_equal(region.contains(X, Y), X < 100)
    assert np.array_equal(region.first_part(X, Y), np.where(X < 100, 0, -1))
    assert [outline.equals(LEFT) for outline in region.outlines()] == [True]
    assert [part.area_px for part in region.parts] == [100 * 100]
    assert (region.touches(Box(90, 0, 120, 9)), region.touches(Box(110, 0, 120, 9))) == (True, False)


def test_ndpa_counts_from_the_centre_of_the_glass(tmp_path):
    offsets = [(65422, "i", 1, 4_000_000, False), (65423, "i", 1, -300_000, False)]
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((100, 200, 3), np.uint8), extratags=offsets)
    path = (tmp_path / "a.tif").rename(tmp_path / "a.ndpi")
    circle = ndpa('<annotation type="circle"><x>4010000</x><y>-305000</y><radius>10000</radius></annotation>')
    region = region_from(tmp_path, "a.ndpa", circle, Canvas(str(path), SLIDE.bounds, None, SLIDE.recorded_size))
    inside = region.contains(X, Y)
    assert (X[inside].mean(), Y[inside].mean(), inside.sum()) == pytest.approx((120, 40, np.pi * 20**2), rel=0.01)


def test_regions_keep_their_names_and_classes(tmp_path):
    shapes = [
        feature(LEFT, objectType="tmaCore", name="A-1"),
        feature(shapely.box(10, 10, 30, 30), "Tumor"),
        feature(shapely.box(150, 50, 250, 150), "Tumor"),
        feature(RIGHT, "Stroma", name="Tumor 1"),
    ]
    region = region_from(tmp_path, "a.json", as_json(shapes))
    assert region.parts == (
        ("A-1", "", 1e4),
        ("Tumor 2", "Tumor", 400),
        ("Tumor 3", "Tumor", 2500),
        ("Tumor 1", "Stroma", 1e4),
    )
    assert region.first_part(np.array([20.0, 50, 500]), np.array([20.0, 50, 500])).tolist() == [1, 0, -1]


def test_each_value_of_a_mask_is_a_region(tmp_path):
    region = region_from(tmp_path, "a.png", lambda path: Image.fromarray(np.uint8([[0, 3, 3, 7]] * 2)).save(path))
    assert region.parts == (("3", "3", 1e4), ("7", "7", 5e3))
    assert shapely.bounds(region.outlines()).tolist() == [[50, 0, 150, 100], [150, 0, 200, 100]]
    assert np.bincount(region.membership(X, Y)[1]).tolist() == [1e4, 5e3]


def test_a_mask_without_an_outside_is_refused(tmp_path):
    with pytest.raises(StainsegError, match="outside is unclear"):
        region_from(tmp_path, "a.png", lambda path: Image.fromarray(np.uint8([[1, 2]])).save(path))


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 100), st.integers(3, 80)), min_size=1, max_size=5))
def test_overlapping_regions_each_hold_their_own_points(tmp_path_factory, circles):
    shapes = [shapely.Point(x, y).buffer(radius) for x, y, radius in circles]
    region = region_from(tmp_path_factory.getbasetemp(), "circles.json", as_json(list(map(feature, shapes))))
    x, y = np.random.default_rng(0).uniform(0, 200, (2, 500))
    held = np.zeros((500, len(shapes)), bool)
    held[region.membership(x, y)] = True
    assert np.array_equal(held, shapely.contains_xy(shapes, x[:, None], y[:, None]))
    assert np.array_equal(held.any(axis=1), region.contains(x, y))
    assert not len(region.first_part(x[:0], y[:0]))
