import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial.distance import cdist
from skimage.measure import regionprops

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.contours import smoothed
from stainseg_monai.nuclei.measurements import measure_shapes, touches_edge
from stainseg_monai.nuclei.neighbours import CONTACT_UM, MAX_NEIGHBOUR_UM, NeighbourSearch
from stainseg_monai.nuclei.outlines import trace

DISC = shapely.Point(15.1, 15.2).buffer(5, quad_segs=64)
ELLIPSE = shapely.affinity.rotate(
    shapely.affinity.scale(DISC, 1.6, 0.6), -30
)  # y points down, so it rises to the right
KIDNEY = DISC.buffer(2).difference(shapely.Point(22, 15).buffer(4.5)).buffer(-1.5).buffer(1.5)


def measured(labels, size, min_pixels=0):
    nuclei = smoothed(trace(np.pad(labels, 1), min_pixels)[0], size, Box(0, 0, *labels.shape[::-1]))
    return nuclei, measure_shapes(nuclei, size)


@pytest.mark.parametrize("size", [PixelSize(0.25, 0.25), PixelSize(0.5, 0.5), PixelSize(0.25, 0.4)], ids=str)
@pytest.mark.parametrize("shape", [DISC, ELLIPSE, KIDNEY], ids=["disc", "ellipse", "kidney"])
def test_shapes_of_known_size_measure_true(shape, size):
    y, x = np.indices((round(30 / size.y), round(30 / size.x))) + 0.5
    nuclei, table = measured(shapely.contains_xy(shape, x * size.x, y * size.y).astype(np.int32), size)
    expected = {
        "x_um": shape.centroid.x,
        "y_um": shape.centroid.y,
        "area_um2": shape.area,
        "perimeter_um": shape.length,
        "solidity": shape.area / shape.convex_hull.area,
        "circularity": 4 * np.pi * shape.area / shape.length**2,
    }
    assert {name: table[name][0] for name in expected} == pytest.approx(expected, rel=0.025)
    assert (
        shapely.hausdorff_distance(shapely.transform(nuclei.polygons()[0], lambda points: points * size), shape) < 0.5
    )
    if shape is ELLIPSE:
        assert table["orientation_deg"][0] == pytest.approx(30, abs=1)
        assert (table["major_axis_um"][0], table["minor_axis_um"][0]) == pytest.approx((16, 6), rel=0.02)


def test_measurements_agree_with_scikit_image(tissue):
    nuclei, table = measured(tissue[1], PixelSize(0.25, 0.25), min_pixels=200)
    regions = regionprops(nuclei.labels(Box(0, 0, 810, 523)))

    def theirs(name):
        return np.array([region[name] for region in regions])

    assert table["area_um2"] == pytest.approx(theirs("area") / 16)
    assert table["x_px"] == pytest.approx(theirs("centroid")[:, 1] + 0.5)
    assert table["major_axis_um"] == pytest.approx(theirs("axis_major_length") / 4, rel=0.01)
    assert table["eccentricity"] == pytest.approx(theirs("eccentricity"), abs=0.01)
    assert table["perimeter_um"] == pytest.approx(theirs("perimeter_crofton") / 4, rel=0.07)
    # Its hull includes the pixels' corners, so it finds even a disc a few hundredths short of solid.
    assert table["solidity"] == pytest.approx(theirs("solidity") + 0.03, abs=0.03)
    assert np.abs(np.sin(np.radians(table["orientation_deg"]) - theirs("orientation") + np.pi / 2)).max() < 0.01
    top, left, bottom, right = theirs("bbox").T
    at_edge = (top == 0) | (left == 0) | (bottom == 523) | (right == 810)
    assert at_edge.any() and np.array_equal(touches_edge(nuclei, Box(0, 0, 810, 523)), at_edge)


def test_the_staircase_between_touching_nuclei_is_smoothed_away():
    y, x = np.indices((80, 80))
    labels = (np.hypot(x - 40, y - 40) < 30) * np.where(x // 2 > y // 2, 1, 2)
    nuclei, table = measured(labels.astype(np.int32), PixelSize(0.25, 0.25))
    half_disc_um = (2 + np.pi) * 7.5
    assert table["perimeter_um"] == pytest.approx([half_disc_um] * 2, rel=0.05)
    assert shapely.length(nuclei.polygons()) / 4 == pytest.approx([half_disc_um] * 2, rel=0.05)


@given(
    arrays(np.int32, array_shapes(min_dims=2, max_dims=2, max_side=14), elements=st.integers(0, 2), fill=st.nothing()),
    st.sampled_from([0.1, 0.5, 1.4]),
)
def test_any_pixels_give_a_valid_outline_within_the_image_and_finite_measures(labels, mpp):
    nuclei, table = measured(labels, PixelSize(mpp, mpp))
    assert shapely.is_valid(nuclei.polygons()).all()
    assert shapely.box(0, 0, *labels.shape[::-1]).covers(nuclei.polygons()).all()
    assert all(np.isfinite(column).all() for column in table.values())
    assert all(((table[name] > 0) & (table[name] <= 1)).all() for name in ("solidity", "circularity"))


@given(seed=st.integers(0, 999), count=st.sampled_from([1, 2, 12, 300]), side=st.sampled_from([130, 512, 3000]))
def test_neighbours_are_found_across_tiles_as_among_all_points(seed, count, side):
    random = np.random.default_rng(seed)
    seeds = (random.uniform(0, 2000, (12, 2))[random.integers(12, size=count)] + random.normal(0, 30, (count, 2))).clip(
        0, 1999
    )
    points, is_marked = seeds + random.uniform(-20, 20, (count, 2)), random.random(count) < 0.3
    search, found = NeighbourSearch(), []
    for tile in Box(0, 0, 2000, 2000).cells(side, side):
        own = np.flatnonzero(((seeds >= tile[:2]) & (seeds < tile[2:])).all(axis=1))
        found += search.add(own, points[own], is_marked[own], np.array(tile))
    found += search.finish()
    order = np.concatenate([own for own, _ in found])
    nearest, in_contact = (
        np.concatenate(columns) for columns in zip(*(each.search() for _, each in found), strict=True)
    )
    distances = cdist(points[order], points)
    assert np.array_equal(in_contact, (distances[:, is_marked] <= CONTACT_UM).any(axis=1))
    distances[np.arange(count), order] = np.inf
    expected = distances.min(axis=1)
    np.testing.assert_allclose(nearest, np.where(expected <= MAX_NEIGHBOUR_UM, expected, np.nan), atol=1e-3)


def test_only_about_a_row_of_tiles_waits_for_neighbours():
    search, waiting = NeighbourSearch(), [0]
    for tile in Box(0, 0, 10 * 512, 12 * 512).cells(512, 512):
        corners = np.reshape(tile, (2, 2)).astype(float)
        waiting.append(waiting[-1] + 1 - len(list(search.add(None, corners, np.zeros(2, bool), np.array(tile)))))
    assert max(waiting) <= 11
    assert len(search._known) <= 42
