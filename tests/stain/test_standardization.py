import cv2
import numpy as np
import pytest

from stainseg_monai import StainsegError
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain.density import from_density, to_density
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.standardization import HEMATOXYLIN_FLOOR, fit_standardization


def standardized(rgb, name=HEMATOXYLIN_FLOOR):
    return fit_standardization(name, ColourSample.of(ArraySlide(rgb)))(rgb)


@pytest.fixture(scope="module")
def faded(tissue):
    glass = ColourSample.of(ArraySlide(tissue[0])).glass
    return from_density(to_density(tissue[0], glass) * [0.45, 1, 1.15], glass).clip(0, 255).astype(np.uint8)


def test_an_ordinary_stain_is_left_exactly_as_it_is(tissue):
    assert np.array_equal(standardized(tissue[0]), tissue[0])


def test_a_red_scan_gets_its_nuclei_back_and_keeps_its_glass(tissue, faded):
    nuclei, glass = tissue[1] > 0, tissue[0].min(axis=2) > 225
    mended = standardized(faded)
    before, after = (to_density(image[nuclei].mean(0), image[glass].mean(0)) for image in (faded, mended))
    assert before[0] / before[1] < 0.45
    assert after / after[1] == pytest.approx([0.85, 1, 0.5], abs=0.1)
    assert np.abs(mended[glass].mean(0) - faded[glass].mean(0)).max() < 2


def test_pale_eosin_alone_gets_no_hematoxylin():
    amounts = np.random.default_rng(0).uniform(0, 0.45, (128, 128, 1))
    rgb = (240 * np.exp(-amounts * [0.25, 1, 0.5])).astype(np.uint8)
    assert np.array_equal(standardized(rgb), rgb)


@pytest.mark.parametrize("with_a_nucleus", [False, True])
def test_blood_is_not_taken_for_a_faded_stain(with_a_nucleus):
    random, amounts = np.random.default_rng(0), np.zeros((192, 192), np.float32)
    for centre in random.integers(0, 192, (90, 2)).tolist():
        cv2.circle(amounts, centre, 11, random.uniform(0.6, 1.2), -1)
    density = cv2.GaussianBlur(amounts, (0, 0), 1)[..., None] * [0.35, 1, 0.75]
    if with_a_nucleus:
        density[80:104, 80:104] = 1.3, 1.4, 0.6
    rgb = (240 * np.exp(-density)).astype(np.uint8)
    assert np.array_equal(standardized(rgb), rgb)


def test_a_model_without_one_sees_the_pixels_as_they_are(faded):
    assert np.array_equal(standardized(faded, None), faded)
    with pytest.raises(StainsegError, match="newer stainseg"):
        standardized(faded, "of the future")
