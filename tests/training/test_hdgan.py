import logging

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.filters import sobel

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.networks import ResidualUNet
from stainseg_monai.networks.loading import load_network
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.training import DensityPairing, Domain, StyleEvaluator
from stainseg_monai.training.discriminators import GradientGuided
from stainseg_monai.training.handlers.colour_start import linear_transfer
from stainseg_monai.training.launch import read_overlay, train_bundle, training_config
from stainseg_monai.transforms import GradientDensity, GradientDensityd, SobelChannelsd
from stainseg_monai.transforms.gradients import density_class
from stainseg_monai.transforms.layout import to_channels
from tests.training.helpers import (
    CONFIGS,
    assert_stores_none_of,
    at_step,
    checkpoint,
    power_cut,
)

pytestmark = pytest.mark.usefixtures("no_exports")
STAINS = {
    "source": np.array([[0.6, 0.74, 0.3], [0.13, 0.93, 0.34]]),
    "target": np.array([[0.75, 0.6, 0.2], [0.05, 0.7, 0.7]]),
}
TINY = {"mpp": 0.5, "crop_size": 32, "batch_size": 2, "epochs": 2, "steps_per_epoch": 3}


@pytest.fixture(scope="module")
def centres(tmp_path_factory):
    """The same stains as `STAINS`, on different tissue."""
    folder = tmp_path_factory.mktemp("centres")
    for offset, (name, stains) in enumerate(STAINS.items()):
        (folder / name).mkdir()
        for seed in (offset, offset + 2):
            Image.fromarray(synthetic_tissue(160, 200, seed=seed, glass=0.2, stains=stains)[0]).save(
                folder / name / f"{seed}.png"
            )
    return folder


def train(centres, output, **overrides):
    return train_bundle("stain_hdgan", **{"dataset_dir": centres, "output_dir": output, **TINY, **overrides})


def striped(folder, name, edge_shares, **options):
    """Pink tiles that are sharply striped over the given share of their width."""
    fields = []
    for index, share in enumerate(edge_shares):
        rgb = np.full((48, 48, 3), (220, 150, 200), np.uint8)
        rgb[np.arange(48) % 4 < 2, : round(48 * share)] = (120, 50, 130)
        Image.fromarray(rgb).save(folder / f"{name}{index}.png")
        fields.append({"image": str(folder / f"{name}{index}.png"), "mpp": 0.5})
    return Domain(name, fields, 0.5, 48, edge_threshold=0.05, **options)


@given(st.integers(0, 2**16), st.integers(3, 20), st.integers(3, 20))
def test_the_gradient_channels_are_sobels(seed, height, width):
    image = np.random.default_rng(seed).random((3, height, width), np.float32)
    result = SobelChannelsd()({"image": image})["image"].numpy()
    assert np.array_equal(result[:3], image)
    assert np.allclose(result[3:], [sobel(plane, mode="nearest") / 2**0.5 for plane in image], atol=2e-4)


def test_density_classes_turn_at_a_tenth_and_a_half(tissue):
    assert density_class(torch.tensor([0, 0.099, 0.1, 0.5, 0.501, 1])).tolist() == [0, 0, 1, 1, 2, 2]
    item = GradientDensityd(threshold=1e-3)({"image": to_channels(tissue[0])})
    assert item["image_density"] > 0.5
    assert item["image_density_class"] == 2


def test_each_window_gets_its_own_density(tissue):
    image, measure = to_channels(tissue[0][:200, :300]), GradientDensity(0.01)
    by_window = measure.of_windows(image, 64, 16)
    assert by_window.shape == (9, 15)
    assert by_window[2, 11].item() == pytest.approx(measure(image[:, 32:96, 176:240]).item(), abs=0.02)


def test_a_crop_meets_only_crops_of_its_own_class(tmp_path):
    source = striped(tmp_path, "source", [0] * 12 + [0.3] * 4 + [1] * 4)
    target = striped(tmp_path, "target", [0] * 4 + [0.3] * 4 + [1] * 12)

    def classes(pairing):
        crops = [[to_channels(pairing.crop(side, index)) for index in range(60)] for side in ("source", "target")]
        return [density_class(GradientDensity(0.05)(np.array(side))).tolist() for side in crops]

    ours, theirs = classes(DensityPairing(source, target))
    assert ours == theirs
    assert set(ours) == {0, 1, 2}
    ours, theirs = classes(DensityPairing(source, target, paired=False))
    assert ours.count(0) > 2 * theirs.count(0)


def test_a_class_that_one_centre_lacks_is_left_out_and_named(tmp_path, caplog):
    pairing = DensityPairing(striped(tmp_path, "a", [0] * 4 + [1] * 4), striped(tmp_path, "b", [1] * 4))
    assert pairing.class_shares.tolist() == [0, 0, 1]
    assert "lacks sparse" in caplog.text
    assert DensityPairing(striped(tmp_path, "a", [0] * 4), striped(tmp_path, "b", [1] * 4)).class_shares is None


def test_held_out_patches_validate_and_never_train(tmp_path):
    domain = striped(tmp_path, "a", [0, 1] * 5, validation=0.2)
    trained, validated = (
        set(np.concatenate(crops)[:, 0]) for crops in (domain.crops_by_class, domain.validation_crops)
    )
    assert (trained, validated) == (set(range(2, 10)), {0, 1})


def test_the_discriminator_judges_three_scales_and_passes_gradients_back_from_flat_images():
    image = torch.full((1, 3, 64, 96), 0.9, requires_grad=True)
    scales = GradientGuided(layers=1)(image)
    assert [round(96 / logits.shape[3]) for logits in scales] == sorted({round(96 / s.shape[3]) for s in scales})
    assert len(scales) == 3
    sum(logits.sum() for logits in scales).backward()
    assert image.grad.isfinite().all()
    assert image.grad.any()


@pytest.mark.parametrize("options", [{}, {"skips": False}, {"linear_skip": True}])
def test_the_generator_starts_as_the_identity(options):
    image = torch.rand(1, 3, 32, 48)
    torch.testing.assert_close(ResidualUNet(**options)(image), image)


@settings(max_examples=10)
@given(st.integers(0, 2**16))
def test_the_linear_start_gives_the_targets_mean_and_covariance(seed):
    random = np.random.default_rng(seed)
    source, target = (random.normal(0.5, 1, (500, 3)) @ (np.eye(3) + random.uniform(-0.3, 0.3, (3, 3))) for _ in "st")
    matrix, offset = linear_transfer(source, target)
    assert (source @ matrix.T + offset).mean(axis=0) == pytest.approx(target.mean(axis=0))
    assert np.cov((source @ matrix.T).T) == pytest.approx(np.cov(target.T), abs=0.01)


def test_training_images_are_taken_to_one_stain_and_those_in_another_are_left_out(tmp_path, caplog):
    dab = np.array([[0.7, 0.62, 0.35], [0.27, 0.57, 0.78]])
    for name, stains in {**STAINS, "dab": dab}.items():
        Image.fromarray(synthetic_tissue(96, 96, glass=0.2, stains=stains)[0]).save(tmp_path / f"{name}.png")
    fields = [{"image": str(file), "mpp": 0.5} for file in sorted(tmp_path.iterdir())]
    as_scanned, mapped = (Domain("lab", fields, 0.5, 32, one_stain=choice).patches for choice in (False, True))
    before, after = (np.ptp(np.mean(pair, axis=(1, 2)), axis=0).max() for pair in (as_scanned[1:], mapped))
    assert after < 0.3 * before
    assert "dab.png" in caplog.text


def test_a_run_that_began_with_the_former_defaults_goes_on_with_them(centres, tmp_path):
    former = {"name": "ResidualUNet", "widths": [16, 24, 32], "context_gain": 0.2}
    as_then = {"architecture": former, "averaged_window_px": 256}
    as_then |= {f"pairing::{side}::one_stain": False for side in STAINS}
    with pytest.raises(KeyboardInterrupt):
        train(centres, tmp_path, **as_then, **at_step(5, power_cut))
    assert train(centres, tmp_path).state.iteration == 6
    assert Bundle(tmp_path).architecture == former
    assert "source_stain" not in Bundle(tmp_path).settings


def test_it_learns_both_ways_from_unpaired_tiles(centres, tmp_path, capsys):
    (tmp_path / "small.yaml").write_text("{crop_size: 32, epochs: 1, steps_per_epoch: 20}")
    options = {
        "source": centres / "source",
        "target": centres / "target",
        "config": tmp_path / "small.yaml",
        "mpp": 0.4,
    }
    assert main(["train", "hdgan", *(f"--{k}={v}" for k, v in options.items()), f"--output={tmp_path / 'run'}"]) == 0
    assert "Against no restaining" in capsys.readouterr().out
    assert_stores_none_of(tmp_path / "run", centres.name, tmp_path.name)
    assert Bundle(tmp_path / "run").settings["mpp"] == 0.4
    source, target = (synthetic_tissue(150, 230, seed=9, stains=stains)[0] for stains in STAINS.values())
    for bundle, before, wanted in ((tmp_path / "run", source, target), (tmp_path / "run/reverse", target, source)):
        after = Analyzer(normalizer=bundle)(before, 0.4).normalized
        assert colour_scores(after, wanted)["rmse"] < 0.6 * colour_scores(before, wanted)["rmse"]


@pytest.mark.parametrize(("count", "outcome"), [(5, "Too little evidence"), (15, "Better")])
def test_a_gain_on_one_held_out_patch_is_too_little_evidence(count, outcome, tmp_path):
    pairing = DensityPairing(*(striped(tmp_path, name, [1] * count, validation=0.2) for name in STAINS))
    before, after = ({side: [value, value + 1, value] for side in STAINS} for value in (9, 3))
    assert StyleEvaluator(torch.device("cpu"), pairing, {}).judge(before, after).outcome == outcome


def test_a_resumed_run_ends_as_an_uninterrupted_one(centres, tmp_path):
    train(centres, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(centres, tmp_path / "cut", **at_step(5, power_cut))
    train(centres, tmp_path / "cut")
    whole, resumed = (checkpoint(tmp_path / name)["networks"]["to_target"] for name in ("whole", "cut"))
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_a_checkpoint_that_inverts_the_image_is_rejected(centres, tmp_path, caplog):
    def invert(trainer):
        trainer.to_source.decoders["stain"].linear.start_from(-torch.eye(3), torch.ones(3), 0)

    with caplog.at_level(logging.WARNING):
        assert train(centres, tmp_path, **at_step(2, invert)).best["step"] == 0
    assert "alters structure" in caplog.text


@pytest.mark.parametrize(
    "overlay", ["baselines/hdgan_cyclegan", "ablations/hdgan_unpaired", "ablations/hdgan_no_gradients"]
)
def test_each_overlay_trains_a_bundle_that_loads(overlay, centres, tmp_path):
    train(centres, tmp_path, epochs=1, **read_overlay(CONFIGS / f"{overlay}.yaml"))
    assert load_network(Bundle(tmp_path))(torch.rand(1, 3, 32, 48)).shape == (1, 3, 32, 48)


def test_the_papers_sizes_build():
    parser = training_config("stain_hdgan", **read_overlay(CONFIGS / "hdgan_paper.yaml"))
    restained = parser.get_parsed_content("network")(torch.rand(1, 3, 128, 128))
    assert len(parser.get_parsed_content("discriminators")["target"](restained)) == 3


def test_tiles_smaller_than_a_crop_are_refused(centres, tmp_path):
    with pytest.raises(StainsegError, match="source: no image is 256 pixels"):
        train(centres, tmp_path / "run", crop_size=256)
    assert not (tmp_path / "run").exists()
