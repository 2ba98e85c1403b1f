import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage.metrics import structural_similarity

from stainseg_monai import StainsegError
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.segmentation import segmentation_scores


@pytest.mark.parametrize(
    ("prediction", "truth", "f1", "miou", "aji", "pq"),
    [
        pytest.param("0000", "0000", 1, 1, 1, 1, id="both empty"),
        pytest.param("0000", "0110", 0, (0 + 2 / 4) / 2, 0, 0, id="nothing found"),
        pytest.param("0110", "0000", 0, (0 + 2 / 4) / 2, 0, 0, id="nothing to find"),
        pytest.param("1111", "1122", 1, 1, (2 + 2) / (4 + 4), 0, id="merged, and IoU of one half is no match"),
        pytest.param("1112", "1111", 1, 1, 3 / (4 + 1), 0.75 / 1.5, id="split"),
        pytest.param("0111000200", "1111022000", 6 / 10, (3 / 7 + 3 / 7) / 2, 3 / 7, 0.75 / 2, id="hit, miss, extra"),
    ],
)
def test_segmentation_scores_match_worked_cases(prediction, truth, f1, miou, aji, pq):
    scores = segmentation_scores(*(np.array([list(map(int, text))]) for text in (prediction, truth)))
    assert scores == pytest.approx({"f1": f1, "miou": miou, "aji": aji, "pq": pq})


def test_unannotated_pixels_are_not_scored():
    assert segmentation_scores(np.array([[1, 0, 2, 2]]), np.array([[5, 0, -1, -1]]))["aji"] == 1


@given(arrays(np.int64, (6, 9), elements=st.integers(0, 4)))
def test_a_map_matches_itself_under_any_ids(labels):
    assert set(segmentation_scores(np.array([0, 70000, 3, 9, 2**31])[labels], labels).values()) == {1}


def test_colour_scores_match_a_worked_case():
    dark, light = np.full((8, 9, 3), 100, np.uint8), np.full((8, 9, 3), 151, np.uint8)
    ssim = (2 * 100 * 151 + 6.5025) / (100**2 + 151**2 + 6.5025)
    assert colour_scores(dark, light) == pytest.approx({"rmse": 51, "psnr": 20 * np.log10(5), "ssim": ssim})
    assert colour_scores(dark, dark) == {"rmse": 0, "psnr": np.inf, "ssim": 1}


def test_ssim_agrees_with_scikit_image(tissue):
    first, second = tissue[0][:90, :120], tissue[0][2:92, 1:121]
    assert colour_scores(first, second)["ssim"] == pytest.approx(structural_similarity(first, second, channel_axis=2))


@pytest.mark.parametrize("score", [colour_scores, segmentation_scores])
def test_unequal_shapes_are_refused(score):
    with pytest.raises(StainsegError, match="shape"):
        score(np.zeros((8, 9, 3)), np.zeros((9, 8, 3)))
