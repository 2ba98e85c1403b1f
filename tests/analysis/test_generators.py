import numpy as np
import pytest
from PIL import Image

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.cli import main
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.stain.methods import DEFAULT_METHOD
from stainseg_monai.stain.synthetic import synthetic_tissue

each_generator = pytest.mark.parametrize("model", ["teacher", "student"])


@pytest.fixture(scope="module")
def off_colour():
    return synthetic_tissue(700, 900, 0.29, glass=0.3, stains=np.array([[0.6, 0.68, 0.42], [0.15, 0.72, 0.68]]))[0]


@each_generator
def test_a_generator_restains_without_seams_and_leaves_glass(model, off_colour):
    whole, tiled = (Analyzer(model, tile_size=size)(off_colour, 0.29) for size in (None, 300))
    change = np.abs(np.int16(whole.normalized) - off_colour)
    assert change.mean() > 4
    assert change[off_colour.min(axis=2) > 240].mean() < 0.1
    assert colour_scores(whole.normalized, off_colour)["ssim"] > 0.8
    assert np.abs(np.int16(whole.normalized) - tiled.normalized).max() <= 2
    assert segmentation_scores(tiled.labels, whole.labels)["pq"] > 0.99


def test_a_generator_as_normalizer_leaves_the_models_nuclei(analyzer, off_colour):
    result = Analyzer(normalizer="teacher")(off_colour, 0.29)
    assert np.array_equal(result.labels, analyzer(off_colour, 0.29).labels)
    assert np.array_equal(result.normalized, Analyzer("teacher")(off_colour, 0.29).normalized)


def test_a_reference_is_never_ignored(tissue):
    assert Analyzer("teacher", reference=tissue[0]).normalizer.name == DEFAULT_METHOD
    with pytest.raises(StainsegError, match="leave out --reference"):
        Analyzer(normalizer="teacher", reference=tissue[0])


@pytest.mark.parametrize(("model", "layers"), [("teacher", 4), ("student", 1)])
def test_attention_heat_maps_cover_the_tile(model, layers, tile_file, tmp_path):
    assert (
        main(["attention", str(tile_file), "--model", model, "--mpp", "0.25", "--output", str(tmp_path / "out")]) == 0
    )
    assert [Image.open(file).size for file in (tmp_path / "out").iterdir()] == [(810, 523)] * layers
