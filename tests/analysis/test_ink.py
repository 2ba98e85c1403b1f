import cv2
import numpy as np
import pytest

from stainseg_monai import Analyzer
from stainseg_monai.stain.synthetic import synthetic_tissue

INKS = {
    "blue": (25, 50, 170),
    "navy": (15, 20, 100),
    "green": (20, 130, 90),
    "red": (205, 35, 50),
    "black": (28, 26, 30),
}


def marked(rgb, colour, width):
    """A stroke from top to bottom, with soft, blotchy edges, and how much it covers each pixel."""
    random, cover = np.random.default_rng(0), np.zeros(rgb.shape[:2], np.float32)
    cv2.line(cover, (150, 0), (330, len(rgb)), 1, width)
    for y in range(10, len(rgb), 40):
        cv2.circle(cover, (150 + 180 * y // len(rgb) + width // 2, y), width // 8, 1, -1)
    cover = cv2.GaussianBlur(cover, (0, 0), 2)[..., None]
    ink = np.array(colour) * cv2.resize(random.uniform(0.85, 1.15, (30, 40)), rgb.shape[1::-1])[..., None]
    return (rgb * (1 - cover) + ink * cover).clip(0, 255).astype(np.uint8), cover[..., 0]


@pytest.mark.parametrize("colour", INKS.values(), ids=INKS)
def test_a_stroke_over_tissue_and_glass_yields_no_nuclei_and_leaves_the_stain(colour, analyzer):
    rgb = synthetic_tissue(400, 560, seed=2, glass=0.35, stains=np.array([[0.6, 0.7, 0.38], [0.15, 0.85, 0.5]]))[0]
    inked, cover = marked(rgb, colour, 130)
    clean, result = analyzer(rgb, 0.5), analyzer(inked, 0.5)
    assert not (cover[result.table["y_px"].astype(int), result.table["x_px"].astype(int)] > 0.9).any()
    far = cv2.dilate(cover, np.ones((41, 41))) == 0
    assert np.mean((result.labels > 0)[far] == (clean.labels > 0)[far]) > 0.995
    assert np.abs(np.int16(result.normalized) - clean.normalized)[far].mean() < 2
    assert Analyzer(tile_size=100)(inked, 0.5).count == result.count


@pytest.mark.parametrize("colour", INKS.values(), ids=INKS)
def test_ink_on_bare_glass_is_no_tissue(colour, analyzer):
    inked = marked(np.full((300, 500, 3), (243, 241, 244), np.uint8), colour, 130)[0]
    result = analyzer(inked, 0.5)
    assert result.count == 0
    assert result.tissue_mm2 < 0.0005
    assert np.array_equal(result.normalized, inked)
