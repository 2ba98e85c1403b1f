import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.special import logit
from skimage.measure import regionprops

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.nuclei.measurements import measure_shapes
from stainseg_monai.nuclei.outlines import trace
from stainseg_monai.nuclei.targets import training_targets

label_maps = arrays(
    np.int32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 3), fill=st.nothing()
)


def decode_ideal(labels):
    maps = training_targets(labels)[:4]
    maps[:2] = logit(maps[:2].clip(0.02, 0.98 + 0.019 * np.arange(2)[:, None, None]))
    box, everywhere = Box(0, 0, *labels.shape[::-1]), np.ones(np.array(labels.shape) // 32, bool)
    return Decoder()(maps, everywhere, ModelGrid(32, 32), PixelSize(0.25, 0.25), box).labels(box)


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


def test_measurements_agree_with_scikit_image(tissue):
    nuclei, _ = trace(np.pad(tissue[1], 1), min_pixels=100)
    table = measure_shapes(nuclei, PixelSize(0.25, 0.3))
    regions = regionprops(nuclei.labels(Box(0, 0, 810, 523)), spacing=(0.3, 0.25))
    assert table["area_um2"] == pytest.approx([region.area for region in regions])
    assert table["x_px"] == pytest.approx([region.centroid[1] / 0.25 + 0.5 for region in regions])
    assert table["major_axis_um"] == pytest.approx([region.axis_major_length for region in regions], rel=0.01)
    rings = [shapely.LinearRing(ring * (0.25, 0.3)) for ring in nuclei.closed_rings()]
    assert table["perimeter_um"] == pytest.approx(shapely.length(rings))
