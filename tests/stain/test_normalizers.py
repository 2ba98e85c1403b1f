import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageFilter

from stainseg_monai import StainsegError
from stainseg_monai.analysis.guidance import measured_reference
from stainseg_monai.analysis.normalizers import open_normalizer
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.stain.colour_map import ColourMap, lattice
from stainseg_monai.stain.density import unit_rows
from stainseg_monai.stain.estimation import macenko_stains, vahadane_stains
from stainseg_monai.stain.guided import STANDARD_NUCLEI_RGB, STANDARD_TISSUE_RGB
from stainseg_monai.stain.methods import METHOD_NAMES
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.synthetic import STAINS, synthetic_tissue

each_method = pytest.mark.parametrize("method", METHOD_NAMES)
OTHER_STAINS = np.array([[0.72, 0.64, 0.25], [0.1, 0.83, 0.55]])
SAVED_BY_0_2 = {
    "format": 1,
    "macenko": {"stains": [[0.66, 0.7, 0.27], [0.1, 0.88, 0.46]], "peaks": [1.9, 1.0]},
    "vahadane": {"stains": [[0.62, 0.73, 0.29], [0.22, 0.86, 0.46]], "peaks": [2.0, 1.2]},
    "reinhard": {"mean": [64.0, 30.0, -18.0], "spread": [16.0, 10.0, 9.0]},
}


@pytest.fixture(scope="module")
def normalize(analyzer):
    def normalized(rgb, reference, method, mpp=0.5):
        normalizer = open_normalizer(Options(normalizer=method, reference=reference), analyzer.detector)
        slide = ArraySlide(rgb)
        return normalizer.fit(slide, ColourSample.of(slide), PixelSize(mpp, mpp)).read_whole()

    return normalized


def gap(first, second):
    return np.abs(first.astype(int) - second)


@pytest.mark.parametrize("estimate", [macenko_stains, vahadane_stains])
def test_stains_are_recovered_hematoxylin_first(estimate):
    random = np.random.default_rng(0)
    amounts = random.uniform(0.3, 1.5, (5000, 2)) * (random.random((5000, 2)) < 0.55)
    assert estimate(amounts @ unit_rows(STAINS)) == pytest.approx(unit_rows(STAINS), abs=0.06)


@each_method
def test_another_stain_moves_towards_the_reference_and_glass_stays(method, normalize):
    reference, _ = synthetic_tissue(300, 400, glass=0.3)
    source, _ = synthetic_tissue(300, 400, glass=0.3, stains=OTHER_STAINS)
    normalized = normalize(source, reference, method)
    assert gap(normalized, reference).mean() < (0.7 if method == "guided" else 0.4) * gap(source, reference).mean()
    assert gap(normalized, source)[source.min(axis=2) > 240].max() <= 1


@each_method
def test_an_image_that_is_its_own_reference_stays(method, tissue, normalize):
    assert gap(normalize(tissue[0], tissue[0], method, 0.25), tissue[0]).mean() < 0.5


@each_method
def test_a_real_slide_that_is_its_own_reference_stays(method, real_data, normalize):
    path = real_data / "formats/slides/CMU-1-Small-Region.svs"
    rgb = read_image(path)
    assert gap(normalize(rgb, path, method), rgb).mean() < 0.5


@each_method
def test_pure_eosin_gains_no_hematoxylin(method, normalize):
    amounts = cv2.resize(np.random.default_rng(0).uniform(0.3, 0.7, (60, 60)), (120, 120))[..., None]
    pink = (255 * np.exp(-amounts * unit_rows(STAINS)[1])).astype(np.uint8)
    assert normalize(pink, None, method)[..., 0].min() > pink[..., 0].min() - 10


@each_method
def test_ink_blood_and_black_keep_their_colours(method, normalize):
    rgb = synthetic_tissue(200, 300, glass=0.2, stains=OTHER_STAINS)[0]
    others = np.array([(25, 50, 170), (20, 130, 90), (205, 35, 50), (28, 26, 30), (0, 0, 0), (255, 255, 255)], np.uint8)
    rgb[0, :6] = others
    normalized = normalize(rgb, None, method)
    assert gap(normalized[0, :6], others).max() <= 8  # a node of the map is 8 levels from the next
    assert gap(normalized, rgb).mean() > 4


@pytest.mark.parametrize(("stains", "strength"), [(STAINS, 0.6), (OTHER_STAINS, 1), (OTHER_STAINS, 1.5)])
def test_guided_gives_any_lab_blue_violet_nuclei_in_pink_stroma(stains, strength, normalize):
    rgb, labels = synthetic_tissue(200, 300, stains=stains)
    normalized = normalize((244 * (rgb / 244) ** strength).clip(0, 255).astype(np.uint8), None, "guided")
    inside = cv2.erode((labels > 0).view(np.uint8), np.ones((3, 3))) > 0
    assert np.median(normalized[inside], axis=0) == pytest.approx(STANDARD_NUCLEI_RGB, abs=20)
    assert np.median(normalized[labels == 0], axis=0) == pytest.approx(STANDARD_TISSUE_RGB, abs=20)


def test_guided_fits_a_large_image_from_patches_as_it_fits_a_part_whole(normalize):
    part = synthetic_tissue(288, 384, glass=0.2, stains=OTHER_STAINS)[0]
    assert (
        gap(normalize(np.tile(part, (3, 3, 1)), None, "guided")[:288, :384], normalize(part, None, "guided")).mean() < 2
    )


@each_method
def test_a_reference_that_was_saved_before_a_method_existed_still_leads_to_its_stain(method, normalize, tmp_path):
    (tmp_path / "stain.json").write_text(json.dumps(SAVED_BY_0_2))
    first, second = (synthetic_tissue(160, 200, glass=0.2, stains=stains)[0] for stains in (STAINS, OTHER_STAINS))
    normalized = [normalize(rgb, tmp_path / "stain.json", method) for rgb in (first, second)]
    assert gap(*normalized).mean() < 0.7 * gap(first, second).mean()
    assert gap(normalized[0], normalize(first, None, method)).mean() > 3
    assert json.loads(Reference.open(tmp_path / "stain.json").to_json()) == SAVED_BY_0_2


@each_method
@settings(max_examples=20)
@given(colours=arrays(np.uint8, (2, 1, 3)))
def test_no_image_gives_a_broken_map(method, analyzer, colours):
    slide, normalizer = (
        ArraySlide(colours.repeat(150, axis=1)),
        open_normalizer(Options(normalizer=method), analyzer.detector),
    )
    colour_map = normalizer.fit(slide, ColourSample.of(slide), PixelSize(0.5, 0.5)).colour_map
    assert colour_map is None or ((colour_map.outputs >= -0.001) & (colour_map.outputs <= 255.001)).all()


def test_every_way_to_apply_a_map_gives_the_same_pixels(analyzer, tissue):
    colour_map = analyzer.normalizer.reference.colour_map(ColourSample.of(ArraySlide(tissue[0])), "macenko")
    rgb = np.random.default_rng(0).integers(0, 256, (200, 301, 3), np.uint8)
    interpolated = colour_map(rgb)
    assert gap(colour_map.once(tissue[0][:99, :99]), colour_map(tissue[0][:99, :99])).max() <= 1
    colour_map.expect(10**9)  # enough pixels for the table of all colours
    assert np.array_equal(colour_map(rgb), interpolated)


def test_a_measured_reference_keeps_its_anchors_when_saved(normalize, tmp_path):
    rgb = synthetic_tissue(160, 200, glass=0.2, stains=OTHER_STAINS)[0]
    (tmp_path / "stain.json").write_bytes(measured_reference(Reference.open(rgb), 0.5).to_json())
    assert gap(normalize(rgb, tmp_path / "stain.json", "guided"), rgb).mean() < 0.5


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


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("LUT_3D_INPUT_RANGE 0.0 2.0", (50, 100, 20)),
        ("LUT_3D_INPUT_RANGE 0.2 0.6", (122, 255, 0)),
        ("DOMAIN_MIN 0 0 0\nDOMAIN_MAX 2 1 0.5", (50, 200, 80)),
        ("", (100, 200, 40)),
    ],
)
def test_a_cube_spans_its_input_range(header, expected, tmp_path):
    rows = "\n".join(" ".join(map(str, row)) for row in lattice(2) / 255)
    (tmp_path / "map.cube").write_text(f"LUT_3D_SIZE 2\n{header}\n{rows}\n")
    assert gap(ColourMap.from_cube(tmp_path / "map.cube")(np.uint8([[(100, 200, 40)]])), expected).max() <= 1
