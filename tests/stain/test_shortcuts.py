"""The faster paths over pixels give what the plain ones do."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain import patches
from stainseg_monai.stain.colour_map import ColourMap, lattice
from stainseg_monai.stain.density import lab_of_colour
from stainseg_monai.stain.sampling import ColourSample

NOISE = np.random.default_rng(0).integers(0, 256, (200, 2400, 3), np.uint8)


@settings(max_examples=60)
@given(st.integers(CELL, 80), st.integers(-1, 1), st.integers(1, 25), st.integers(0, 7))
def test_cells_resample_to_the_same_pixels_wherever_a_window_starts(side, unevenness, first, cut):
    grid, rgb = ModelGrid(side, max(CELL, side + unevenness)), NOISE[cut:, cut:]
    whole, window = grid.to_model(rgb), grid.to_model(rgb[grid.y :, first * grid.x :])
    rows = (len(rgb) - grid.y) // grid.y * CELL  # the last row of cells mirrors what the window holds
    assert np.array_equal(window[:rows], whole[CELL:, first * CELL :][:rows])


@pytest.mark.parametrize("side", [17, 30, 35, 46, 64])
def test_resampling_is_close_to_averaging_over_areas(side, tissue):
    rgb = tissue[0][: 8 * side, : 12 * side]
    averaged = cv2.resize(rgb, (12 * CELL, 8 * CELL), interpolation=cv2.INTER_AREA)
    assert np.abs(np.int16(ModelGrid(side, side).to_model(rgb)) - averaged).mean() < 2


@pytest.mark.parametrize("shape", [(0,), (7,), (1, 40_000), (500, 1), (3, 5, 20)])
def test_a_colour_map_takes_pixels_of_any_shape(shape):
    colour_map, count = ColourMap(lattice() * 0.8), np.prod(shape)
    mapped = colour_map(NOISE.reshape(-1, 3)[:count].reshape(*shape, 3))
    assert np.array_equal(mapped, colour_map(NOISE[:20]).reshape(-1, 3)[:count].reshape(*shape, 3))


def test_pale_pixels_get_the_same_colours_with_or_without_tissue_beside_them():
    colour_map = ColourMap(np.where(lattice().min(axis=1, keepdims=True) < 225, lattice() * 0.5, lattice()))
    for darkest in range(222, 242):
        pale = darkest + NOISE[:9, :64] % (256 - darkest)
        assert np.array_equal(colour_map(pale), colour_map(np.vstack([NOISE[:1, :64], pale]))[1:])


@pytest.mark.parametrize("rgb", [(0, 0, 0), (3, 9, 6), (112, 82, 152), (224, 157, 196), (255, 255, 255)])
def test_one_colour_has_the_cielab_that_opencv_gives_it(rgb):
    expected = cv2.cvtColor(np.float32([[rgb]]) / 255, cv2.COLOR_RGB2LAB)[0, 0]
    assert lab_of_colour(np.array(rgb, float)) == pytest.approx(expected, abs=0.5)


def test_a_sample_reads_whole_stored_tiles_and_does_not_depend_on_the_workers(tissue, tmp_path, monkeypatch):
    rgb = np.tile(tissue[0], (4, 3, 1))
    tifffile.imwrite(tmp_path / "a.tif", rgb, tile=(240, 240))
    with open_slide(tmp_path / "a.tif") as slide:
        assert np.array_equal(ColourSample.of(slide).stained, ColourSample.of(ArraySlide(rgb)).stained)
        monkeypatch.setattr(patches, "CACHED_PIXELS", 0)  # as for a large slide
        alone, shared = ColourSample.of(slide), ColourSample.of(slide, workers=3)
    assert alone.boxes == shared.boxes and np.array_equal(alone.stained, shared.stained)
    assert {len(list(box.cells(240, 240))) for box in alone.boxes} == {1}


def test_the_network_runs_once_on_a_small_image_with_wide_glass(analyzer, tissue, monkeypatch):
    rgb, shapes, infer = np.full((300, 700, 3), 243, np.uint8), [], analyzer.detector._run
    rgb[:, :200] = tissue[0][:300, :200]
    monkeypatch.setattr(analyzer.detector, "_run", lambda pixels: shapes.append(pixels.shape) or infer(pixels))
    assert analyzer(rgb, 0.25).count and len(shapes) == 1


def test_a_result_does_not_change_with_the_callers_arrays(analyzer, tissue):
    rgb = tissue[0][:320:2, :384:2].copy()  # on the network's grid already, so that nothing is resampled
    expected, result = analyzer(rgb, 0.5).table, analyzer(rgb, 0.5)
    rgb[:] = result.normalized[:] = 0
    assert result.count and np.array_equal(result.table["hematoxylin"], expected["hematoxylin"])
