import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.analysis.outputs.writing import analyse_file
from stainseg_monai.core.geometry import CELL, PixelSize
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain.density import from_density, unit_rows
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.survey import BLUR, FOLD, GLASS, REACH_CELLS, TISSUE, survey_cells
from stainseg_monai.stain.synthetic import synthetic_tissue

FIELD = synthetic_tissue(256, 320, seed=3)[0]
FIELD_MM2 = 256 * 320 * 0.25 / 1e6
LAMPS = {"warm": (240, 228, 205), "pink": (232, 220, 233), "green": (204, 232, 210), "dim": (150, 148, 152)}


def on_glass(glass, noise=0.0, margin=160):
    canvas = np.pad(FIELD, [(margin, margin), (margin, margin), (0, 0)], constant_values=244) / 244 * glass
    return np.rint(canvas + np.random.default_rng(0).normal(0, noise, canvas.shape)).clip(0, 255).astype(np.uint8)


def kinds_of(rgb, sample=None):
    return survey_cells(rgb, sample or ColourSample.of(ArraySlide(rgb)), PixelSize(0.5, 0.5)).kinds


def half_blurred(microns=2.0):
    return np.hstack([cv2.GaussianBlur(FIELD, (0, 0), microns / 0.5)[:, :160], FIELD[:, 160:]])


@pytest.fixture
def summary_of(analyzer, tmp_path):
    def summary(rgb, mpp=0.5):
        Image.fromarray(rgb).save(tmp_path / "image.png", compress_level=0)
        folder = analyse_file(analyzer, tmp_path / "image.png", tmp_path / "out", mpp, "tissue")
        return {
            **json.loads((folder / "summary.json").read_text()),
            "mask": np.array(Image.open(folder / "tissue.png")),
        }

    return summary


@pytest.mark.parametrize("glass", LAMPS.values(), ids=LAMPS)
def test_tinted_noisy_glass_is_no_tissue_and_keeps_its_colour(glass, analyzer):
    rgb = on_glass(glass, noise=2)
    result = analyzer(rgb, 0.5)
    assert result.tissue_mm2 == pytest.approx(FIELD_MM2, rel=0.02)
    assert np.abs(np.int16(result.normalized) - rgb)[:150].mean() < 0.1


@pytest.mark.parametrize("level", [0, 255])
def test_padding_is_neither_ink_nor_glass(level):
    rgb = np.pad(on_glass(LAMPS["pink"]), [(0, 320), (0, 0), (0, 0)], constant_values=level)
    assert ColourSample.of(ArraySlide(rgb)).glass == pytest.approx(LAMPS["pink"], abs=1)
    kinds = kinds_of(rgb)
    assert set(np.unique(kinds)) == {GLASS, TISSUE}
    assert (kinds == TISSUE).sum() == FIELD[..., 0].size // CELL**2


def test_a_slide_that_is_sampled_in_patches_has_the_glass_of_its_crop():
    slide, crop = (
        ColourSample.of(ArraySlide(rgb))
        for rgb in (np.tile(on_glass(LAMPS["warm"]), (4, 3, 1)), on_glass(LAMPS["warm"]))
    )
    assert slide.boxes
    assert slide.glass == pytest.approx(crop.glass, abs=1)
    assert slide.stained.mean(axis=0) == pytest.approx(crop.stained.mean(axis=0), abs=3)


def test_tissue_that_fills_the_image_is_not_taken_for_glass():
    pale = (244 * (FIELD / 244) ** 0.4).astype(np.uint8)
    assert (kinds_of(pale) == TISSUE).all()


def test_clean_tissue_raises_no_flag(summary_of):
    assert summary_of(FIELD)["flags"] == []


@pytest.mark.parametrize("microns", [2, 5])
def test_blur_is_left_out_flagged_and_drawn(microns, summary_of):
    summary, sharp = summary_of(half_blurred(microns)), summary_of(np.ascontiguousarray(FIELD[:, 160:]))
    assert summary["flags"] == ["blur"]
    assert summary["quality"]["blur_mm2"] == pytest.approx(FIELD_MM2 / 2, rel=0.15)
    assert summary["nuclei"] / summary["tissue_mm2"] == pytest.approx(sharp["nuclei"] / sharp["tissue_mm2"], rel=0.1)
    assert (summary["mask"][:, :8] == BLUR).mean() > 0.9
    assert (summary["mask"][:, 12:] == TISSUE).all()


def test_a_fold_is_left_out_and_flagged(summary_of):
    folded = FIELD.copy()
    folded[96:160] = folded[96:160] * (FIELD[:64] / 244) * (FIELD[192:] / 244)
    summary = summary_of(folded)
    assert summary["flags"] == ["fold"]
    assert (summary["mask"][6:10] == FOLD).mean() > 0.6
    assert (summary["mask"][:6] == TISSUE).all()


def test_a_thin_film_of_red_ink_is_flagged_and_stays_red(summary_of, analyzer):
    rgb, film = on_glass((243, 243, 243)), np.zeros((576, 640))
    film[30:110] = 1
    rgb = (rgb * np.exp(-cv2.GaussianBlur(film, (0, 0), 10)[..., None] * [0.08, 1, 0.8])).astype(np.uint8)
    summary = summary_of(rgb)
    assert "pen" in summary["flags"]
    assert summary["tissue_mm2"] == pytest.approx(FIELD_MM2, rel=0.1)
    assert np.abs(np.int16(analyzer(rgb, 0.5).normalized) - rgb)[45:95].max() <= 2


def test_violet_ink_yields_no_nuclei_and_stays(analyzer):
    blotches = cv2.resize(
        np.random.default_rng(0).uniform(0.5, 1.2, (20, 30)), (300, 200), interpolation=cv2.INTER_CUBIC
    )
    blotches[:50] = blotches[150:] = 0
    rgb = from_density(cv2.GaussianBlur(blotches, (0, 0), 3)[..., None] * [1, 2, 0.6], np.full(3, 242)).astype(np.uint8)
    result = analyzer(rgb, 0.5)
    assert result.count == 0
    assert np.abs(np.int16(result.normalized) - rgb).mean() < 1


@pytest.mark.parametrize(
    "second", [(0.27, 0.57, 0.78), (0.3, 0.29, 0.15), (0.8, 0.5, 0.3)], ids=["DAB", "counterstain", "trichrome"]
)
def test_another_stain_is_flagged_and_unchanged(second, summary_of, analyzer):
    rgb = synthetic_tissue(160, 200, glass=0.2, stains=unit_rows(np.array([(0.65, 0.7, 0.29), second])))[0]
    assert "no H&E" in summary_of(rgb)["flags"]
    assert np.array_equal(analyzer(rgb, 0.5).normalized, rgb)


@pytest.mark.parametrize("stated", [0.22, 1.0])
def test_a_pixel_size_that_the_nuclei_contradict_is_flagged(stated, summary_of):
    assert "scale" in summary_of(FIELD, stated)["flags"]


def test_pixels_too_coarse_to_count_in_are_refused(analyzer):
    with pytest.raises(StainsegError, match=r"too coarse.*stainseg normalize"):
        analyzer(FIELD[::4, ::4], 2)


@settings(max_examples=25)
@given(st.integers(0, 6), st.integers(0, 10))
def test_a_cells_kind_depends_only_on_pixels_within_reach(top, left):
    rgb = half_blurred(1.3)
    rgb[100:170, 60:250], rgb[200:, 100:140] = (20, 130, 90), 244
    sample, side = ColourSample.of(ArraySlide(rgb)), 2 * REACH_CELLS + 2
    window = np.ascontiguousarray(rgb[top * CELL : (top + side) * CELL, left * CELL : (left + side) * CELL])
    interior = np.s_[REACH_CELLS : side - REACH_CELLS, REACH_CELLS : side - REACH_CELLS]
    assert np.array_equal(kinds_of(window, sample)[interior], kinds_of(rgb, sample)[top:, left:][interior])
