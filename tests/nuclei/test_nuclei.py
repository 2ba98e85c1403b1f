import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.special import logit

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.nuclei.assignment import label_pixels
from stainseg_monai.nuclei.augmentation import ALL_VIEWS, mean_over_views
from stainseg_monai.nuclei.contours import smoothed
from stainseg_monai.nuclei.decoder import Decoder, Placement
from stainseg_monai.nuclei.measurements import measure_shapes
from stainseg_monai.nuclei.outlines import trace
from stainseg_monai.nuclei.ring_text import ring_texts
from stainseg_monai.nuclei.runs import Runs
from stainseg_monai.nuclei.targets import training_targets

label_maps = arrays(
    np.int32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 3), fill=st.nothing()
)


def ideal_maps(labels):
    maps = training_targets(labels)[:4]
    maps[:2] = logit(maps[:2].clip(0.02, 0.98 + 0.019 * np.arange(2)[:, None, None]))
    return maps


def decode_ideal(labels):
    maps = ideal_maps(labels)
    box, everywhere = Box(0, 0, *labels.shape[::-1]), np.ones(np.array(labels.shape) // 32, bool)
    return Decoder().decode(maps, Placement(ModelGrid(32, 32), PixelSize(0.25, 0.25), box, everywhere)).labels(box)


@given(label_maps)
def test_outlines_are_valid_and_enclose_the_largest_piece(labels):
    nuclei, ids = trace(np.pad(labels, 1))
    assert ids.tolist() == sorted(set(labels.flat) - {0})
    y, x = np.indices(labels.shape) + 0.5
    for index, ring in enumerate(nuclei.closed_rings()):
        pieces, count = ndimage.label(labels == ids[index])
        filled = [ndimage.binary_fill_holes(pieces == piece + 1, np.ones((3, 3))) for piece in range(count)]
        polygon = shapely.Polygon(ring)
        inside = shapely.contains_xy(polygon, x, y)
        assert polygon.is_valid
        assert any(np.array_equal(inside, piece) for piece in filled)
        assert inside.sum() == nuclei.pixel_counts[index] == max(piece.sum() for piece in filled)


def test_ideal_maps_decode_to_their_labels(tissue):
    labels = tissue[1][:512, :800]
    assert segmentation_scores(decode_ideal(labels), labels)["aji"] > 0.93


def test_touching_nuclei_come_out_separate():
    labels = np.zeros((64, 96), np.int32)
    cv2.circle(labels, (30, 30), 14, 1, -1)
    cv2.circle(labels, (53, 33), 14, 2, -1)
    decoded = decode_ideal(labels)
    assert ndimage.label(labels)[1] == 1
    assert decoded.max() == 2
    assert segmentation_scores(decoded, labels)["pq"] > 0.9


def test_a_flat_peak_gives_one_nucleus():
    labels = np.zeros((64, 96), np.int32)
    labels[12:36, 4:40] = 1  # its centre lies between four of the network's pixels
    assert segmentation_scores(decode_ideal(labels), labels)["aji"] > 0.95


@pytest.mark.parametrize(
    "grid", [ModelGrid(*sides) for sides in ((32, 32), (16, 16), (35, 20), (7, 9), (80, 80))], ids=str
)
def test_runs_are_the_pixels_at_which_the_resampled_foreground_is_above_its_threshold(grid):
    random = np.random.default_rng(0)
    noise = cv2.GaussianBlur(random.normal(size=(48, 64)), (0, 0), 1.5)
    foreground, window = (128 + 400 * noise).clip(0, 255).astype(np.uint8), Box(0, 0, 4 * grid.x - 3, 3 * grid.y - 2)
    labels = np.repeat(np.array([1, 2, 3], np.uint16), [21, 20, 23])[None].repeat(48, axis=0)
    runs = Runs.of_maps(labels, foreground, np.array([False, True, True, False]), grid, window)
    found = np.zeros(window.shape, int)
    for label, y, left, right in zip(*runs, strict=True):
        assert left < right and not found[y, left:right].any() and label not in found[y, max(left - 1, 0) : left]
        found[y, left:right] = label
    inside = window.within(window)
    level, under = grid.to_image(foreground.astype(np.float32))[inside], grid.labels_to_image(labels)[inside]
    is_clear = (np.abs(level - 127.5) > 1.5) & (cv2.Laplacian(under, cv2.CV_32F, ksize=7) == 0)
    assert is_clear.mean() > 0.4
    assert np.array_equal(found[is_clear], (under * (under < 3) * (level > 127.5))[is_clear])
    assert np.mean(found == under * (under < 3) * (level > 127.5)) > 0.98


@pytest.mark.parametrize("side", [32, 35, 13])
def test_a_nucleus_is_the_same_to_the_last_bit_in_any_window(tissue, side):
    maps, grid, size = ideal_maps(tissue[1][:512, :800]), ModelGrid(side, side), PixelSize(8 / side, 8 / side)
    far = 3001  # cells from the origin, where float32 would no longer do

    def found(cells):
        window, interior = (Box(*((far + edge) * side for edge in box)) for box in (cells, (8, 5, 20, 12)))
        part = np.ascontiguousarray(maps[:, cells.top * 16 : cells.bottom * 16, cells.left * 16 : cells.right * 16])
        placement = Placement(grid, size, window, np.ones(cells.shape, bool))
        nuclei = smoothed(Decoder().decode(part, placement), size, window)
        x, y = nuclei.centroids
        is_shared = (x > interior.left) & (x < interior.right) & (y > interior.top) & (y < interior.bottom)
        table = {name: values[is_shared].tolist() for name, values in measure_shapes(nuclei, size).items()}
        return table | {"vertices": nuclei.chosen(is_shared).vertices.tolist()}

    whole = found(Box(0, 0, 25, 16))
    assert len(whole["x_px"]) > 5
    assert found(Box(5, 2, 23, 15)) == whole


def test_maps_too_long_to_decode_are_refused():
    with pytest.raises(StainsegError, match="use Analyzer"):
        Decoder().assign(np.zeros((4, 16, 2**15), np.float32), np.ones((1, 2**11), bool))


@given(label_maps, st.integers(-15, 15), st.integers(-15, 15))
def test_painting_a_box_shows_that_part_of_the_whole(labels, left, top):
    nuclei, everything = trace(np.pad(labels, 1))[0], Box(-15, -15, 30, 30)
    box = Box(left, top, left + 9, top + 7)
    assert np.array_equal(nuclei.labels(box), nuclei.labels(everything)[box.within(everything)])


@pytest.mark.parametrize("x, y", [(0, 0), (-7, -1003), (99_990, 5), (1_200_000, -3)])
def test_rings_as_text_read_back_and_have_no_needless_digits(x, y):
    nuclei = trace(np.pad(np.array([[1, 1, 0, 2], [0, 1, 0, 2]]).repeat(4, axis=1), 1))[0]
    nuclei = replace(nuclei, vertices=nuclei.vertices * 1.5).shifted(x, y)
    for text, ring in zip(ring_texts(nuclei), nuclei.closed_rings(), strict=True):
        shortest = [[int(value) if value.is_integer() else value for value in point] for point in ring.tolist()]
        assert b"[%b]" % text == json.dumps(shortest, separators=(",", ":")).encode()


def test_seeds_pass_sixteen_bits():
    still = np.zeros((528, 528), np.float32)
    y, x = np.indices((264, 264)).reshape(2, -1) * 2
    assert np.array_equal(label_pixels(still, still, y, x, 1)[y, x], np.arange(1, 264**2 + 1))


def test_ids_pass_sixteen_bits():
    labels = np.zeros((600, 600), np.int32)
    labels[::2, ::2] = np.arange(1, 90001).reshape(300, 300)
    assert np.array_equal(trace(np.pad(labels, 1))[0].labels(Box(0, 0, 600, 600)), labels)


def test_the_worked_example_traces_as_it_says():
    nuclei, _ = trace(np.pad(np.array([[1, 0, 1], [1, 1, 1]]), 1))
    a_to_f = [(0.5, 0), (1, 0.5), (1.5, 1), (2, 0.5), (2.5, 0), (3, 0.5)]
    g_to_l = [(3, 1), (3, 1.5), (1.5, 2), (0, 1.5), (0, 1), (0, 0.5)]
    assert nuclei.polygons()[0].normalize() == shapely.Polygon(a_to_f + g_to_l).normalize()
    assert nuclei.runs.tolist() == [[0, 0, 0, 1], [0, 0, 2, 1], [0, 1, 0, 3]]


def test_a_type_is_the_mean_probability_over_the_nucleus():
    labels = np.zeros((64, 96), np.int32)
    labels[12:34, 4:40], labels[40:58, 60:78] = 1, 2
    maps = np.concatenate([training_targets(labels)[:4], np.zeros((2, 32, 48), np.float32)])
    maps[:2] = logit(maps[:2].clip(0.02, 0.98))
    maps[4, :, :8], maps[5, :, 8:] = 30, logit(0.8)  # a third of the first nucleus is surely of the first type
    placement = Placement(ModelGrid(32, 32), PixelSize(0.25, 0.25), Box(0, 0, 96, 64), np.ones((2, 3), bool))
    nuclei = Decoder(type_channels=[4, 5]).decode(maps, placement)
    assert nuclei["type"].tolist() == [1, 1]
    assert nuclei["type_confidence"] == pytest.approx([2 / 3 * 0.8, 0.8], abs=0.04)


@pytest.mark.parametrize("view", ALL_VIEWS)
def test_undoing_a_view_turns_the_offsets_back_too(view):
    y, x = np.indices((5, 8), np.float32)

    def towards_the_brightest(image):
        rows, columns = np.indices(image.shape[:2], np.float32)
        row, column = np.unravel_index(image[..., 0].argmax(), image.shape[:2])
        return np.stack([image[..., 0], image[..., 1], column - columns, row - rows])

    image = np.dstack([(x == 6) & (y == 1), x, y]).astype(np.float32)
    assert np.array_equal(mean_over_views(towards_the_brightest, image, [view]), towards_the_brightest(image))
