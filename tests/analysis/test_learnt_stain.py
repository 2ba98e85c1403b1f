import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.metrics.structure import structure_scores
from stainseg_monai.networks.loading import load_network
from stainseg_monai.stain.baking import fit_colour_map
from stainseg_monai.stain.colour_map import ColourMap, lattice
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.transforms.layout import to_channels, to_picture


@pytest.fixture(scope="module")
def hdgan():
    return Analyzer(normalizer="hdgan", precision="f32")


def test_averaged_windows_give_the_generators_picture_without_seams(hdgan):
    rgb = synthetic_tissue(400, 592, 0.25)[0]
    with torch.no_grad():
        in_one_piece = to_picture(load_network(Bundle.find("hdgan"))(torch.from_numpy(to_channels(rgb))[None])[0])
    assert np.abs(np.int16(in_one_piece) - rgb).mean() > 5
    assert np.abs(np.int16(hdgan(rgb, 0.25).normalized) - in_one_piece).max() <= 1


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


@settings(max_examples=3)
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
    assert float(capsys.readouterr().out.splitlines()[1].split()[2]) == pytest.approx(error, rel=0.5)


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
