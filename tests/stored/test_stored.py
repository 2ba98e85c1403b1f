"""Everything that release 0.2.0 stored still opens as it is."""

import csv
import json
import logging
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from monai.bundle import run
from safetensors.torch import save_file

from stainseg_monai import Analyzer
from stainseg_monai.bundle import Bundle, load_network
from stainseg_monai.bundle.upgrade import upgrade_bundle
from stainseg_monai.cli import main
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.networks.resnet import ResNet18Features

pytestmark = pytest.mark.filterwarnings("ignore")

TILE = "labelled/images/field0.jpg"


def analysed(**options):
    return Analyzer(precision="f32", **options)(read_image(TILE), 0.5)


def difference(normalized, result):
    return np.abs(normalized.astype(int) - read_image(f"{result}/field0/normalized.ome.tif")).mean()


def checkpoint(folder):
    return torch.load(f"{folder}/training/checkpoint.pt", weights_only=True)


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_a_trained_bundle_finds_the_nuclei_that_it_found(stored):
    expected = tifffile.imread("by_fast/field0/labels.ome.tif")
    assert expected.max() >= 5
    assert segmentation_scores(analysed(model="my_fast").labels, expected)["pq"] > 0.99


@pytest.mark.parametrize(
    ("result", "options"),
    [
        ("by_teacher", {"model": "my_teacher"}),
        ("by_student", {"model": "my_student"}),
        ("by_hdgan", {"normalizer": "my_hdgan"}),
        ("by_fast", {"normalizer": "by_fast/field0/colour_map.cube"}),
    ],
)
def test_a_generator_and_a_colour_map_give_the_colours_that_they_gave(stored, result, options):
    assert difference(analysed(**options).normalized, result) < 0.1
    assert result != "by_fast" or difference(read_image(TILE), result) > 5


@pytest.mark.parametrize("method", ["vahadane", "guided"])
def test_a_reference_leads_to_its_stain_also_by_a_method_that_is_newer(stored, method):
    moved = analysed(normalizer=method, reference="reference.json").normalized
    assert difference(moved, "by_fast") < 0.7 * difference(analysed(normalizer=method).normalized, "by_fast")


def test_a_bundle_whose_network_the_user_replaced_still_loads_that_network(stored):
    file = Path("my_fast/configs/inference.yaml")
    own = "network_def: $torch.nn.Identity()\nunused:\n"
    file.write_text(
        file.read_text().replace("network_def:\n", own).replace("imports:\n", "imports:\n- $import torch\n")
    )
    assert isinstance(load_network(Bundle("my_fast")), torch.nn.Identity)


def test_the_users_own_bundle_wins_over_a_shipped_model_of_its_name(stored, caplog):
    Path("my_student").rename("student")
    Path("my_fast").rename("fast")
    assert Analyzer("student").bundle.provenance["name"] == "my_student"
    assert "shipped:student" in caplog.text
    assert Analyzer("shipped:student").bundle.provenance["name"] == "student"
    assert Analyzer().bundle.root == Bundle.shipped("fast").root


@pytest.mark.parametrize("kind", ["student", "mil"])  # tests/training/test_run_folder.py has the other kinds
def test_an_interrupted_training_resumes_when_its_command_is_repeated(stored, kind, caplog):
    if kind == "mil":
        torch.manual_seed(0)
        save_file(ResNet18Features().resnet.state_dict(), "resnet.safetensors")
    with caplog.at_level(logging.INFO, "stainseg_monai"):
        assert main(json.loads(Path("commands.json").read_bytes())[kind].split()) == 0
    assert "Resuming from step 2" in caplog.text
    assert checkpoint(f"my_{kind}")["iteration"] == 4


def test_an_upgraded_training_resumes_through_its_own_config_and_keeps_the_users_edit(stored, capsys):
    config = Path("my_teacher/configs/train.yaml")
    config.write_text(config.read_text().replace("mpp: null", "mpp: 0.5", 1))
    upgrade_bundle("my_teacher")
    paths = {"dataset_dir": "labelled", "output_dir": "my_teacher", "bundle_root": "my_teacher"}
    run(config_file=[str(config), "teacher.yaml"], **paths)
    assert "Resuming from step 2" in capsys.readouterr().err
    assert checkpoint("my_teacher")["iteration"] == 4
    assert "\nmpp: 0.5" in config.read_text()
    assert Analyzer("my_teacher").spec.restains


def test_results_can_be_scored(stored):
    words = "evaluate --labelled labelled --predictions cohort --mpp 0.5 --output scores.csv"
    assert main(words.split()) == 0
    assert float(rows("scores.csv")[-1]["aji"]) > 0.7


def test_a_cohort_can_be_extended_without_loss_or_double_counting(stored):
    before = {row["input"]: row["nuclei"] for row in rows("cohort/cohort.csv")}
    words = "run labelled/images other/0.jpg --mpp 0.5 --output cohort --model my_fast --outputs labels,geojson,table"
    assert main(words.split()) == 0
    after = {Path(row["input"]).name: row["nuclei"] for row in rows("cohort/cohort.csv")}
    assert len(rows("cohort/cohort.csv")) == 3
    assert before.items() <= after.items()
    assert sorted(path.parent.name for path in Path("cohort").glob("*/summary.json")) == ["0", "field0", "field1"]


def test_pseudo_labels_can_be_trained_on(stored):
    Path("short.yaml").write_text(
        "{epochs: 1, steps_per_epoch: 1, crop_size: 32, architecture: {name: FastNet, widths: [4, 4, 4]}}"
    )
    words = "train fast --labelled labelled --pseudo_labels pseudo --mpp 0.5 --output again --config short.yaml"
    assert main(words.split()) == 0
    assert "2 model-labelled patches" in Bundle("again").provenance["data"]


def test_styles_suggest_a_usable_reference_and_can_be_written_again(stored):
    before = rows("styles/styles.csv")
    suggested = json.loads(Path("styles/styles.json").read_bytes())["suggested_reference"]
    assert difference(analysed(reference=suggested).normalized, "by_teacher") > 5
    assert main(["styles", "labelled/images", "other", "--output", "styles"]) == 0
    assert [row["style"] for row in rows("styles/styles.csv")] == [row["style"] for row in before]
