"""`stainseg upgrade` on the bundles that release 0.2.0 trained."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from monai.bundle import create_workflow, load, run

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.bundle import Bundle
from stainseg_monai.bundle.public_names import internal_names
from stainseg_monai.bundle.upgrade import upgrade_bundle
from stainseg_monai.cli import main
from stainseg_monai.io.slides.opening import read_image

pytestmark = pytest.mark.filterwarnings("ignore")

TILE = "labelled/images/field0.jpg"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def config(path):
    return yaml.safe_load(Path(path).read_bytes())


@pytest.mark.parametrize("kind", ["fast", "teacher", "student", "hdgan", "mil", "3sgan"])
def test_an_upgraded_bundle_names_only_public_names_and_loses_nothing(stored, kind):
    root, before = Path(f"my_{kind}"), contents(f"my_{kind}")
    weights = torch.load(root / "models/model.pt", weights_only=True)
    assert upgrade_bundle(root)
    after = contents(root)
    for path, content in before.items():
        assert after[Path(*(part.replace("configs", "configs_format1") for part in path.parts))] == content
    for file in root.rglob("configs/*.*"):
        assert file.name == "metadata.json" or not internal_names(file.read_text())
    assert {Bundle(file.parents[1]).format for file in root.rglob("configs/metadata.json")} == {2}
    loaded = load(str(root), bundle_dir=stored, device="cpu").state_dict()
    assert all(torch.equal(loaded[name], value) for name, value in weights.items())
    assert not upgrade_bundle(root)
    assert contents(root) == after


@pytest.mark.parametrize(("kind", "option"), [("fast", "model"), ("student", "model"), ("hdgan", "normalizer")])
def test_an_upgraded_bundle_runs_through_monai_as_it_did_by_name(stored, kind, option):
    expected = Analyzer(**{option: f"my_{kind}"})(read_image(TILE), 0.5)
    upgrade_bundle(f"my_{kind}")
    files = {"config_file": f"my_{kind}/configs/inference.yaml", "bundle_root": f"my_{kind}"}
    run(dataset_dir=TILE, output_dir="out", mpp=0.5, outputs="normalized", **files)
    assert json.loads(Path("out/field0/summary.json").read_bytes())["nuclei"] == expected.count
    assert np.array_equal(read_image("out/field0/normalized.ome.tif"), expected.normalized)


def test_the_users_settings_and_edits_are_carried_over(stored):
    inference, train = "my_fast/configs/inference.yaml", "my_fast/configs/train.yaml"
    edit(inference, "mpp: null", "mpp: 0.5\nours: $Bundle(@bundle_root).channels[0]")
    edit(inference, "  tile_size: '@tile_size'", "  tile_size: 128\n  workers: 1")
    edit(inference, "inferer:\n  _target_: SimpleInferer", "inferer: {_target_: SlidingWindowInferer, roi_size: 64}")
    edit(train, "learning_rate: 0.004", "learning_rate: 0.001")
    glass = "    - _target_: stainseg_monai.transforms.RandGlassd\n"
    edit(train, glass, f"{glass}      prob: 0.5\n    - {{_target_: RandGaussianNoised, keys: image}}\n")
    edit(train, "    - _target_: stainseg_monai.transforms.RandScannerd\n", "")
    edit("my_fast/configs/metadata.json", '"centre": 0.25', '"centre": 0.4')
    Path("my_fast/configs/mine.yaml").write_text("# Mine\nloss: {_target_: stainseg_monai.training.losses.NucleiLoss}")
    upgrade_bundle("my_fast")

    parser = create_workflow(config_file=inference, bundle_root="my_fast", workflow_type="infer").parser
    analyzer = parser.get_parsed_content("analyzer")
    assert (analyzer.options.mpp, analyzer.options.tile_size, analyzer.options.workers) == (0.5, 128, 1)
    assert analyzer.detector.spec.thresholds["centre"] == 0.4
    assert parser.get_parsed_content("inferer").roi_size == 64
    assert parser.get_parsed_content("ours") == "nucleus"
    assert config(train) == config("my_fast/configs/train.json")
    assert (config(train)["learning_rate"], config(train)["architecture"]["widths"]) == (0.001, [8, 8, 8])
    steps = {
        step["_target_"].rpartition(".")[2]: step for step in config(train)["train"]["preprocessing"]["transforms"]
    }
    assert list(steps)[-3:] == ["RandGlassd", "RandGaussianNoised", "NucleiTargetsd"]
    assert steps["RandGlassd"]["prob"] == 0.5
    assert (
        Path("my_fast/configs/mine.yaml").read_text() == "# Mine\nloss: {_target_: stainseg_monai.training.NucleiLoss}"
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("items: $@dataset.data", "items: []", "evaluator"),
        ("mpp: null", "mpp: $stainseg_monai.io.gone.pixel_size()", "io.gone.pixel_size"),
        ("mpp: null", "mpp: [", "usable"),
    ],
)
def test_an_edit_that_cannot_be_carried_over_is_named_and_nothing_changes(stored, old, new, cause):
    edit("my_hdgan/reverse/configs/inference.yaml", old, new)
    before = contents("my_hdgan")
    with pytest.raises(StainsegError, match=rf"reverse.configs.inference.yaml.*{cause}"):
        upgrade_bundle("my_hdgan")
    assert contents("my_hdgan") == before


def test_a_failure_between_the_two_renamings_puts_the_old_configs_back(stored, monkeypatch):
    before, rename = contents("my_fast"), Path.rename

    def failing(path, target):
        if path.name == ".configs-upgraded":
            raise OSError("disk gone")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(OSError, match="disk gone"):
        upgrade_bundle("my_fast")
    assert contents("my_fast") == before


def test_an_upgrade_that_was_killed_between_the_two_renamings_is_finished(stored):
    upgrade_bundle("my_fast")
    after = contents("my_fast")
    shutil.move("my_fast/configs", "my_fast/.configs-upgraded")
    upgrade_bundle("my_fast")
    assert contents("my_fast") == after


def test_the_command_says_what_it_did(stored, capsys):
    assert (main(["upgrade", "my_fast"]), main(["upgrade", "my_fast"])) == (0, 0)
    first, second = capsys.readouterr().out.splitlines()
    assert "configs_format1" in first
    assert "already" in second


def test_a_folder_that_is_no_bundle_is_refused(stored):
    with pytest.raises(StainsegError, match="not a stainseg bundle"):
        upgrade_bundle("labelled")
