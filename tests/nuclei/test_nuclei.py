import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.special import logit

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.nuclei.augmentation import ALL_VIEWS, mean_over_views
from stainseg_monai.nuclei.decoder import Decoder, Placement
from stainseg_monai.nuclei.outlines import trace
from stainseg_monai.nuclei.targets import training_targets

label_maps = arrays(
    np.int32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 3), fill=st.nothing()
)


def decode_ideal(labels):
    maps = training_targets(labels)[:4]
    maps[:2] = logit(maps[:2].clip(0.02, 0.98 + 0.019 * np.arange(2)[:, None, None]))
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
