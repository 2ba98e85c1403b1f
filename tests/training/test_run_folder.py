"""Resuming, and what a run may and may not do to the folder that it is given."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle, shipped_bundles
from stainseg_monai.training import BundleWriter
from stainseg_monai.training.launch import read_overlay, training_config
from tests.stored.conftest import archived, stored  # noqa: F401
from tests.training.helpers import (
    CONFIGS,
    ONE_STEP,
    assert_same_networks,
    at_step,
    checkpoint,
    contents,
    power_cut,
    train_fast,
)

pytestmark = pytest.mark.usefixtures("no_exports")
STEPS = {"epochs": 2, "steps_per_epoch": 2}


@pytest.fixture(scope="module")
def finished(labelled, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BundleWriter, "_exports", lambda *_: {})
        train_fast(labelled, output := tmp_path_factory.mktemp("finished"), **STEPS)
    return output


def test_a_run_resumes_to_the_same_weights_though_its_data_moved_and_keeps_edits(finished, labelled, tmp_path):
    output = tmp_path / "cut"
    with pytest.raises(KeyboardInterrupt):
        train_fast(labelled, output, **STEPS, **at_step(4, power_cut))
    assert checkpoint(output)["iteration"] == 2
    (output / "docs/README.md").write_text("my notes")
    (output / "models/mine.onnx").write_text("mine")

    def forget_the_best(trainer):
        trainer.best["score"] = -1.0

    train_fast(shutil.copytree(labelled, tmp_path / "moved"), output, **STEPS, **at_step(3, forget_the_best))
    assert_same_networks(finished, output)
    assert (output / "docs/README.kept.md").read_text() == "my notes"
    assert (output / "models/mine.onnx").read_text() == "mine"


def test_a_finished_run_says_so_and_changes_nothing(finished, labelled, caplog):
    before = contents(finished)
    assert train_fast(labelled, finished, **STEPS, num_workers=1).verdict.outcome
    assert "no steps remain" in caplog.text
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"crop_size": 48}, "crop_size"),
        ({"epochs": 3}, "epochs"),
        ({"minutes": 5}, "minutes"),
        ({"mpp": 0.4}, "images or labels"),
        ({"train::preprocessing::transforms::6::prob": 0.5}, "the augmentation"),
        ({"loss::dice": 3}, "the losses"),
    ],
)
def test_other_settings_are_never_already_finished(finished, labelled, settings, named):
    with pytest.raises(StainsegError, match=f"differs in .*{named}"):
        train_fast(labelled, finished, **STEPS | settings)


@pytest.mark.parametrize("file", ["images/field0.png", "labels/field1.png", "labels/field2.png"])
def test_a_changed_image_or_label_is_never_already_finished(finished, labelled, file, tmp_path):
    data = shutil.copytree(labelled, tmp_path / "data")
    pixels = np.array(Image.open(data / file))
    pixels[:40, :40] = 0
    Image.fromarray(pixels).save(data / file)
    with pytest.raises(StainsegError, match="images or labels"):
        train_fast(data, finished, **STEPS)


@pytest.mark.parametrize("bundle", ["stainseg_fast", "stainseg_teacher", "stain_hdgan", "slide_mil"])
def test_every_setting_that_shapes_the_weights_is_compared_on_resuming(bundle):
    config = yaml.safe_load((shipped_bundles() / bundle / "configs/train.yaml").read_bytes())
    settings = set(list(config)[: list(config).index("imports")])
    harmless = """bundle_root output_dir cache_dir model_name device_name num_workers seconds_spent mixed_precision
        normalizers test_centre"""
    compared_apart = "epochs minutes resnet patch_mpp patch_px model_mpp"
    known_by_the_data = """dataset_dir source_dir target_dir unlabelled_dir mpp default_mpp classes pseudo_labels
        pseudo_share validation_share test_share shares max_patches patch_microns train_centre positive"""
    assert settings <= {
        *config["train"]["handlers"][0]["settings"],
        *f"{harmless} {compared_apart} {known_by_the_data}".split(),
    }


@pytest.mark.parametrize("inside", ["training/notes.txt", "training/checkpoint.pt"])
def test_training_into_the_working_folder_harms_nothing(inside, labelled, tmp_path, monkeypatch, capsys):
    for name in ("models/model.pt", "models/other.onnx", "docs/README.md", inside):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        torch.save({"mine": torch.ones(1)}, tmp_path / name)
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["train", "fast", f"--labelled={labelled}", "--mpp=0.5", "--output=."]) == 1
    assert "name a new folder" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_the_starting_model_is_not_its_own_output(finished, labelled):
    with pytest.raises(StainsegError, match="is the model to start from"):
        train_fast(labelled, finished, init=finished)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "did you mean 'learning_rate'"),
        ({"train::trainr::decay_from": 1}, "did you mean 'train::trainer'"),
        ({"train::trainer::decay_form": 1}, "decay_form"),
        ({"architecture": {"name": "FastNet", "widht": [8]}}, "widht"),
    ],
)
def test_a_misspelt_setting_is_refused_before_anything_is_written(settings, message, labelled, tmp_path):
    with pytest.raises(StainsegError, match=f"unknown setting.*{message}"):
        train_fast(labelled, tmp_path / "out", **ONE_STEP, **settings)
    assert not (tmp_path / "out").exists()


def test_an_overlay_may_bring_a_key_of_its_own_that_it_uses():
    parser = training_config("stainseg_teacher", **read_overlay(CONFIGS / "generator_open.yaml"))
    assert parser.get_parsed_content("dataset_dir")[0].startswith(parser["data_root"])


@pytest.mark.parametrize("kind", ["teacher", "hdgan", "3sgan"])
def test_a_run_that_0_2_0_left_unfinished_resumes(kind, stored, capsys, caplog):  # noqa: F811
    output, words = stored / f"my_{kind}", json.loads((stored / "commands.json").read_text())[kind].split()
    assert main(words) == 0
    assert "Resuming from step 2" in caplog.text
    assert (checkpoint(output)["format"], checkpoint(output)["iteration"]) == (2, 4)
    assert Bundle(output).weights.is_file()
    assert "Better." not in capsys.readouterr().out
    if kind == "3sgan":
        assert str(stored) not in (output / "training/3sgan.json").read_text()


def test_a_run_that_0_2_0_finished_is_refused_if_its_labels_are_newer(stored, capsys):  # noqa: F811
    file = stored / "my_fast/training/checkpoint.pt"
    torch.save({**torch.load(file, weights_only=True), "progress": 1.0}, file)
    words = json.loads((stored / "commands.json").read_text())["fast"].split()
    assert main(words) == 0
    os.utime(stored / "labelled/labels/field0.png", (0, file.stat().st_mtime + 10))
    assert main(words) == 1
    assert "newer than the run" in capsys.readouterr().err
