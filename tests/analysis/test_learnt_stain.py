import json
import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.structure import structure_scores
from stainseg_monai.networks.loading import load_network
from stainseg_monai.stain.baking import fit_colour_map
from stainseg_monai.stain.colour_map import ColourMap, lattice
from stainseg_monai.stain.density import to_lab
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.source_stain import SourceStain, Stain
from stainseg_monai.stain.synthetic import STAINS, synthetic_tissue
from stainseg_monai.transforms import NormalizeStain
from stainseg_monai.transforms.layout import to_channels, to_picture
from stainseg_monai.workflows.baking import bake_generator


@pytest.fixture(scope="module")
def hdgan():
    return Analyzer(normalizer="hdgan", precision="f32")


def copy_of_hdgan(folder, **settings):
    """The shipped generator with other settings in its metadata; None takes one out."""
    root = shutil.copytree(Bundle.find("hdgan").root, folder)
    metadata = json.loads((root / "configs/metadata.json").read_text())
    metadata["stainseg"] |= settings
    (root / "configs/metadata.json").write_text(json.dumps(metadata))
    return root


def stained(eosin, hematoxylin=STAINS[0]):
    return synthetic_tissue(128, 160, 0.25, seed=3, glass=0.2, stains=np.array([hematoxylin, eosin]))[0]


def distance(first, second):
    """Between the mean colours of two images' tissue, in CIELAB."""
    return np.linalg.norm(np.subtract(*(ColourSample.of(open_slide(rgb)).mean_lab for rgb in (first, second))))


ORANGE, MAGENTA, VIOLET = stained([0.15, 0.72, 0.68]), stained([0.02, 0.98, 0.1]), stained([0.45, 0.85, 0.15])


def test_one_pass_and_averaged_windows_give_the_generators_picture_of_the_mapped_slide(hdgan, tmp_path):
    rgb = synthetic_tissue(208, 304, 0.25)[0]
    mapped = hdgan.normalizer.source.colour_map(ColourSample.of(open_slide(rgb)), "tile")(rgb)
    with torch.no_grad():
        wanted = to_picture(load_network(Bundle.find("hdgan"))(torch.from_numpy(to_channels(mapped))[None])[0])
    assert np.abs(np.int16(wanted) - mapped).mean() > 5
    for generator in ("hdgan", copy_of_hdgan(tmp_path / "averaged", averaged_window_px=128)):
        found = Analyzer(normalizer=generator, precision="f32")(rgb, 0.25).normalized
        assert np.abs(np.int16(found) - wanted).max() <= 1


@pytest.mark.parametrize("knows", ["its source", "the way back", "nothing"])
def test_every_lab_comes_out_in_one_stain_whatever_the_bundle_recorded(knows, hdgan, tmp_path):
    root = copy_of_hdgan(tmp_path / "mine", **({} if knows == "its source" else {"source_stain": None}))
    if knows == "the way back":
        source = hdgan.normalizer.source.stain
        way_back = copy_of_hdgan(root / "reverse", source_stain=None) / "configs/reference_stain.json"
        reference = json.loads(way_back.read_text())
        reference["reinhard"]["mean"] = to_lab(source.density[None])[0].tolist()
        way_back.write_text(json.dumps(reference))
    normalize = NormalizeStain(root, mpp=0.25)
    assert distance(ORANGE, VIOLET) > 30
    for rgb in (ORANGE, MAGENTA, VIOLET):
        assert distance(normalize(rgb), hdgan(VIOLET, 0.25).normalized) < 10


@settings(max_examples=15)
@given(st.floats(0, 0.45), st.floats(0.1, 0.65), st.floats(0.6, 1.6), st.floats(0.8, 1))
def test_the_map_reaches_the_sources_hue_and_glass_from_any_stain_and_lamp(hdgan, red, blue, thickness, lamp):
    rgb = np.uint8(lamp * 244 * (stained([red, 0.9, blue]) / 244) ** thickness)
    source, sample = hdgan.normalizer.source, ColourSample.of(open_slide(rgb))
    to_source = source.colour_map(sample, "tile")
    reached = Stain.of(to_source(sample.stained[None])[0], source.stain.glass)
    assert reached.hue == pytest.approx(source.stain.hue, abs=0.02)
    assert 0.7 < reached.strength / source.stain.strength < 1.4
    assert to_source(np.uint8([[sample.glass, (0, 0, 0)]]))[0] == pytest.approx(
        np.array([source.stain.glass, (0, 0, 0)]), abs=3
    )


def test_a_generator_that_learnt_from_unmapped_images_takes_its_own_stain_as_it_is():
    sample = ColourSample.of(open_slide(VIOLET))
    source = SourceStain(Stain.of_reference(Reference.open(VIOLET)), tolerance=5)
    assert source.colour_map(sample, "own") is None
    assert distance(source.colour_map(ColourSample.of(open_slide(ORANGE)), "other")(ORANGE), VIOLET) < 6


def test_another_stain_is_refused_by_name_and_nothing_is_written(tmp_path, caplog):
    Image.fromarray(stained([0.27, 0.57, 0.78], [0.7, 0.62, 0.35])).save(tmp_path / "dab.png")
    words = f"normalize {tmp_path / 'dab.png'} --mpp 0.25 --normalizer hdgan --output {tmp_path / 'out'}"
    assert main(words.split()) == 1
    assert re.search("dab.png: is not in the colours of H&E.*--normalizer guided", caplog.text)
    assert not (tmp_path / "out/dab.png").exists()


def test_a_stain_beyond_the_reach_of_a_map_is_refused():
    faint = SourceStain(Stain(np.array([0.03, 0.08, 0.04]), np.full(3, 240.0), 0.1))
    with pytest.raises(StainsegError, match=r"dark: is too unlike.*even after a colour map"):
        faint.colour_map(ColourSample.of(open_slide(np.uint8(244 * (VIOLET / 244) ** 2.5))), "dark")


def test_a_teacher_that_was_named_only_as_the_model_leaves_another_stain_as_it_is(caplog):
    dab = stained([0.27, 0.57, 0.78], [0.7, 0.62, 0.35])
    assert np.array_equal(Analyzer("teacher")(dab, 0.25).normalized, dab)
    assert "keeps its colours" in caplog.text


def test_images_that_share_a_fit_keep_their_differences():
    normalize = NormalizeStain("hdgan", mpp=0.25)
    alone = distance(normalize(MAGENTA), normalize(VIOLET))
    normalize.fit([MAGENTA, VIOLET])
    assert distance(normalize(MAGENTA), normalize(VIOLET)) > alone + 2


@pytest.mark.parametrize("mpp", [0.17, 0.25, 0.6])
def test_the_tile_size_changes_no_colour_and_the_generator_no_nucleus(mpp, hdgan, tissue):
    whole, tiled = hdgan(tissue[0], mpp), Analyzer(normalizer="hdgan", precision="f32", tile_size=300)(tissue[0], mpp)
    assert np.abs(np.int16(whole.normalized) - tiled.normalized).max() <= 1
    assert np.array_equal(whole.labels, Analyzer(precision="f32")(tissue[0], mpp).labels)


@settings(max_examples=12)
@given(st.integers(1, 300), st.integers(1, 300))
def test_any_size_is_kept(hdgan, tissue, height, width):
    assert hdgan(tissue[0][:height, :width], 0.263).normalized.shape == (height, width, 3)


def test_glass_far_from_tissue_looks_like_glass_beside_it_and_a_blank_image_stays(hdgan):
    rgb = np.full((128, 1200, 3), 244, np.uint8)
    assert np.array_equal(hdgan(rgb, 0.25).normalized, rgb)
    rgb[:, :128] = synthetic_tissue(128, 128, 0.25)[0]
    assert np.ptp(hdgan(rgb, 0.25).normalized[64, 200:], axis=0).max() <= 1


@settings(max_examples=2)
@given(st.integers(0, 99))
def test_baking_recovers_a_change_of_colours_and_spares_far_ones(tissue, seed):
    colours = tissue[0][::4, ::4].reshape(-1, 3)
    changed = 255 * (colours / 255) ** np.random.default_rng(seed).uniform(0.7, 1.4, 3)
    colour_map = fit_colour_map(colours, changed)
    assert np.abs(colour_map(colours[None])[0] - changed).mean() < 0.7
    assert np.abs(colour_map.outputs - lattice()).max() < 60


@pytest.mark.parametrize("generator", ["hdgan", "teacher"])
def test_export_writes_a_colour_map_near_the_generator(generator, tmp_path, capsys):
    stains = np.array([[0.6, 0.68, 0.42], [0.15, 0.72, 0.68]])
    seen, unseen = (synthetic_tissue(300, 400, 0.25, seed, 0.2, stains)[0] for seed in (1, 2))
    Image.fromarray(seen).save(tmp_path / "seen.png")
    options = ["--source", str(tmp_path / "seen.png"), "--mpp", "0.25", "--output", str(tmp_path / "map.cube")]
    assert main(["export", "--normalizer", generator, *options]) == 0
    wanted, baked = (Analyzer(normalizer=name)(unseen, 0.25).normalized for name in (generator, tmp_path / "map.cube"))
    error = colour_scores(baked, wanted)["rmse"]
    assert error < 0.5 * colour_scores(unseen, wanted)["rmse"]
    assert float(capsys.readouterr().out.splitlines()[1].split()[2]) == pytest.approx(error, rel=0.5, abs=1.5)


def test_export_does_not_claim_that_one_map_serves_two_stains(tmp_path):
    for name, rgb in (("orange", ORANGE), ("violet", VIOLET)):
        Image.fromarray(rgb).save(tmp_path / f"{name}.png")
    reported = bake_generator("hdgan", tmp_path, tmp_path / "map.cube", 0.25)["colour map"]["rmse"]
    baked, run = NormalizeStain(tmp_path / "map.cube"), NormalizeStain("hdgan", mpp=0.25)
    errors = [colour_scores(baked(rgb), run(rgb))["rmse"] for rgb in (ORANGE, VIOLET)]
    assert reported == pytest.approx(np.mean(errors), rel=0.5)
    assert reported > 4


@pytest.mark.parametrize(
    ("generator", "name", "message"), [("fast", "map.cube", "does not restain"), ("hdgan", "map.txt", "end in .cube")]
)
def test_export_refuses_what_would_be_of_no_use(generator, name, message, tile_file, tmp_path, capsys):
    assert (
        main(["export", "--normalizer", generator, "--source", str(tile_file), "--output", str(tmp_path / name)]) == 1
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / name).exists()


def test_structure_scores_ignore_tint_and_notice_moved_edges(tissue):
    rgb = tissue[0]
    assert structure_scores(rgb, rgb // 2 + 60) == pytest.approx(
        {"edges": 1, "sharpness": 0.5, "structure": 1}, abs=0.02
    )
    assert structure_scores(rgb, np.roll(rgb, 9, axis=1))["edges"] < 0.5


def test_the_check_tells_a_safe_normalizer_from_one_that_erases_nuclei(tile_file, tmp_path):
    (tmp_path / "erase.cube").write_bytes(ColourMap(np.maximum(lattice(), (215, 160, 205))).to_cube())

    def checked(normalizer):
        options = ["--normalizer", str(normalizer), "--mpp", "0.25", "--output", str(tmp_path / "scores.json")]
        assert main(["evaluate", "--images", str(tile_file), *options]) == 0
        return json.loads((tmp_path / "scores.json").read_text())["overall"]

    none, safe, harmful = checked("none"), checked("macenko"), checked(tmp_path / "erase.cube")
    assert [none[name] for name in ("edges", "structure", "nuclei_pq")] == pytest.approx([1, 1, 1], abs=1e-3)
    assert min(safe["edges"], safe["structure"], safe["nuclei_pq"]) > 0.9
    assert harmful["edges"] < 0.9
    assert harmful["nuclei_pq"] < safe["nuclei_pq"] - 0.05
