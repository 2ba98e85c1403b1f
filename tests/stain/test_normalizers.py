import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageFilter

from stainseg_monai import StainsegError
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain.colour_map import ColourMap, lattice
from stainseg_monai.stain.density import unit_rows
from stainseg_monai.stain.estimation import macenko_stains, vahadane_stains
from stainseg_monai.stain.methods import METHODS
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.synthetic import STAINS, synthetic_tissue

each_method = pytest.mark.parametrize("method", METHODS)
OTHER_STAINS = np.array([[0.72, 0.64, 0.25], [0.1, 0.83, 0.55]])


def normalize(rgb, reference, method):
    return Reference.open(reference).colour_map(ColourSample.of(ArraySlide(rgb)), method)(rgb)


def gap(first, second):
    return np.abs(first.astype(int) - second)


@pytest.mark.parametrize("estimate", [macenko_stains, vahadane_stains])
def test_stains_are_recovered_hematoxylin_first(estimate):
    random = np.random.default_rng(0)
    amounts = random.uniform(0.3, 1.5, (5000, 2)) * (random.random((5000, 2)) < 0.55)
    assert estimate(amounts @ unit_rows(STAINS)) == pytest.approx(unit_rows(STAINS), abs=0.06)


@each_method
def test_another_stain_moves_towards_the_reference_and_glass_stays(method):
    reference, _ = synthetic_tissue(300, 400, glass=0.3)
    source, _ = synthetic_tissue(300, 400, glass=0.3, stains=OTHER_STAINS)
    normalized = normalize(source, reference, method)
    assert gap(normalized, reference).mean() < 0.4 * gap(source, reference).mean()
    assert gap(normalized, source)[source.min(axis=2) > 240].max() <= 1


@each_method
def test_an_image_that_is_its_own_reference_stays(method, tissue):
    assert gap(normalize(tissue[0], tissue[0], method), tissue[0]).mean() < 0.5


@each_method
def test_a_real_slide_that_is_its_own_reference_stays(method, real_data):
    path = real_data / "formats/slides/CMU-1-Small-Region.svs"
    rgb = read_image(path)
    assert gap(normalize(rgb, path, method), rgb).mean() < 0.5


@pytest.mark.parametrize("method", ["macenko", "vahadane"])
def test_pure_eosin_gains_no_hematoxylin(method, tissue):
    amounts = np.random.default_rng(0).uniform(0.3, 0.7, (60, 60, 1))
    pink = (255 * np.exp(-amounts * unit_rows(STAINS)[1])).astype(np.uint8)
    assert normalize(pink, tissue[0], method)[..., 0].min() > pink[..., 0].min() - 25


@each_method
@given(colours=arrays(np.uint8, (2, 1, 3)))
def test_no_image_gives_a_broken_map(method, analyzer, colours):
    colour_map = analyzer.reference.colour_map(ColourSample.of(ArraySlide(colours.repeat(150, axis=1))), method)
    assert colour_map is None or ((colour_map.outputs >= 0) & (colour_map.outputs <= 255.001)).all()


def test_a_blank_reference_is_refused():
    with pytest.raises(StainsegError, match="no H&E"):
        Reference.open(np.full((50, 50, 3), 240, np.uint8))


def test_the_identity_map_is_exact():
    rgb = np.random.default_rng(0).integers(0, 256, (300, 301, 3), np.uint8)
    assert np.array_equal(ColourMap(lattice())(rgb), rgb)


def test_a_saved_cube_maps_as_pillow_does(tmp_path, tissue):
    outputs = (255 * (lattice() / 255) ** [1.3, 1, 0.9])[:, [1, 2, 0]]
    (tmp_path / "map.cube").write_bytes(ColourMap(outputs).to_cube())
    expected = np.asarray(Image.fromarray(tissue[0]).filter(ImageFilter.Color3DLUT(33, outputs / 255)))
    assert gap(ColourMap.from_cube(tmp_path / "map.cube")(tissue[0]), expected).max() <= 3


def test_a_short_cube_is_refused(tmp_path):
    (tmp_path / "map.cube").write_text("LUT_3D_SIZE 2\n0 0 0\n")
    with pytest.raises(StainsegError, match=r"map\.cube: not a usable colour map"):
        ColourMap.from_cube(tmp_path / "map.cube")
