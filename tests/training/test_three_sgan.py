import itertools
import json
import shutil

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.ownership import Guard
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.training import PseudoLabels, SegmentationTrainer
from stainseg_monai.training.data.fields import load_fields
from stainseg_monai.workflows.pseudo_labelling.rules import RULES, Evidence
from stainseg_monai.workflows.three_sgan.plan import Plan
from stainseg_monai.workflows.three_sgan.record import Record
from tests.training.helpers import (
    CONFIGS,
    assert_same_networks,
    assert_stores_none_of,
    checkpoint,
    contents,
    power_cut,
    rows,
)

pytestmark = pytest.mark.usefixtures("no_exports")
STEPS = {"epochs": 2, "steps_per_epoch": 1, "crop_size": 32}
STAGES = {"teacher": STEPS, "student": STEPS, "distilled": STEPS}


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """A tiled slide of six patches, two of them glass, and its labels."""
    rgb, labels = synthetic_tissue(512, 768, seed=5)
    rgb[:, 512:], labels[:, 512:] = 243, 0
    path = tmp_path_factory.mktemp("unlabelled") / "slide.tif"
    tifffile.imwrite(path, rgb, tile=(128, 128), resolution=(2e4, 2e4), resolutionunit="CENTIMETER")
    return path, labels


@pytest.fixture
def adapt(labelled, slide, tmp_path):
    def command(output, sections, *words, labels=labelled):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(sections))
        options = {"labelled": labels, "unlabelled": slide[0].parent, "reference": slide[0], "mpp": 0.5}
        options |= {"config": tmp_path / "config.yaml", "output": output}
        return main(["train", "3sgan", *(f"--{name}={value}" for name, value in options.items()), *words])

    return command


def test_the_papers_rule_drops_dense_tissue_and_ours_drops_disagreement():
    dense, shifted = np.full((2, 2, 40, 40), 0.02)
    dense[:, :, :20] = shifted[0, :, :8] = shifted[1, :, 6:14] = 0.98
    shifted[0, :, :8] = 0.99
    assert RULES["paper"].objection(Evidence.of(dense))
    assert not RULES["agreement"].objection(Evidence.of(dense))
    assert not RULES["paper"].objection(Evidence.of(shifted))
    assert "agree" in RULES["agreement"].objection(Evidence.of(shifted))


def test_pseudo_labels_lie_on_the_slides_nuclei(slide, tmp_path):
    assert main(["pseudolabel", str(slide[0]), "--output", str(tmp_path / "out")]) == 0
    assert [row["kept"] for row in rows(tmp_path / "out/record.csv")] == ["True"] * 4
    pseudo = PseudoLabels(tmp_path / "out")
    assert_stores_none_of(tmp_path / "out", slide[0].parent.name)
    for field, row in zip(load_fields(pseudo.labelled), rows(tmp_path / "out/record.csv"), strict=True):
        left, top, right, bottom = (int(row[side]) for side in ("left", "top", "right", "bottom"))
        assert segmentation_scores(field["label"], slide[1][top:bottom, left:right])["aji"] > 0.65
    assert [field["image"].shape for field in load_fields(pseudo.restained)] == [(256, 256, 3)] * 4


def test_one_command_ends_in_a_table_and_a_bundle_within_its_minutes(adapt, labelled, slide, tissue, tmp_path, capsys):
    output = tmp_path / "out"
    assert adapt(output, {"pseudo_labels": {"limit": 3}}, "--minutes=0.001") == 0
    table = {row["stage"]: float(row["aji"]) for row in rows(output / "stages.csv")}
    assert list(table) == ["fast, as shipped", "teacher", "student", "distilled"]
    assert table["distilled"] >= table["fast, as shipped"] - 0.005
    printed = capsys.readouterr().out
    assert "distilled" in printed
    assert "No better. " in printed or "Too little evidence. " in printed  # one field can show no gain
    assert "use it" not in printed.lower()
    assert Bundle(output).spec == Bundle.shipped("fast").spec
    assert_stores_none_of(output, slide[0].parent.name, labelled.name, tmp_path.name)
    assert checkpoint(output)["progress"] == 1
    assert checkpoint(output)["iteration"] == 1
    assert rows(output / "training/student_labels/record.csv")[-1]["reason"] == "enough were kept"

    analyzer, own = Analyzer(output), tifffile.imread(slide[0])
    assert segmentation_scores(analyzer(tissue[0], 0.25).labels, tissue[1])["aji"] > 0.65
    assert np.abs(np.int16(analyzer(own, 0.5).normalized) - own).mean() < 1  # the reference travels with the bundle


def test_a_run_stopped_in_a_later_stage_resumes_to_the_same_weights(adapt, labelled, tmp_path, monkeypatch, capsys):
    stages = {**STAGES, "student": None}
    step, calls = SegmentationTrainer._iteration, itertools.count(1)
    assert adapt(tmp_path / "whole", stages) == 0
    with monkeypatch.context() as patch:  # Ctrl-C in the last step
        patch.setattr(SegmentationTrainer, "_iteration", lambda *args: power_cut() if next(calls) == 2 else step(*args))
        assert adapt(tmp_path / "cut", stages) == 130
    assert json.loads((tmp_path / "cut/training/3sgan.json").read_text())["finished"] == ["teacher", "distilled_labels"]
    labels = shutil.copytree(labelled, tmp_path / "moved")
    assert adapt(tmp_path / "cut", stages, labels=labels) == 0
    assert_same_networks(tmp_path / "whole", tmp_path / "cut")

    shutil.copy(labels / "labels/field0.png", labels / "labels/field1.png")
    assert adapt(tmp_path / "cut", stages, labels=labels) == 1
    assert "differs in the labelled images or labels" in capsys.readouterr().err


@pytest.mark.parametrize("sections", [{"distilled": {"epohcs": 1}}, {"pseudo_labels": {"limt": 1}}])
def test_a_misspelt_setting_of_a_later_stage_is_refused_at_once(adapt, sections, tmp_path, capsys):
    assert adapt(tmp_path / "out", sections) == 1
    assert "did you mean" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_pseudolabel_leaves_a_folder_in_use_alone(slide, tmp_path):
    (tmp_path / "record.csv").write_text("mine")
    assert main(["pseudolabel", str(slide[0]), "--output", str(tmp_path)]) == 1
    assert contents(tmp_path) == {tmp_path / "record.csv": b"mine"}


def test_self_training_from_no_weights_is_an_overlay(adapt, tmp_path):
    sections = yaml.safe_load((CONFIGS / "ablations/self_training.yaml").read_text())
    sections |= {"teacher": {**sections["teacher"], **STEPS}, "distilled": STEPS}
    assert adapt(tmp_path / "out", sections, "--init=none") == 0
    assert [row["stage"] for row in rows(tmp_path / "out/stages.csv")] == ["teacher", "distilled"]
    assert list(checkpoint(tmp_path / "out/training/teacher")["networks"]) == ["network"]
    assert Bundle(tmp_path / "out").architecture == Bundle(tmp_path / "out/training/teacher").architecture


@pytest.mark.parametrize("stored", [{}, {"format": 2, "identity": {}}])
def test_a_run_that_0_3_0_began_keeps_its_settings_however_often_it_resumes(stored, tmp_path):
    if stored:
        (tmp_path / "training").mkdir()
        Guard().write(tmp_path / "training/3sgan.json", json.dumps(stored).encode())
    Record(tmp_path).begin({}, "distilled", [])
    plan = Plan(tmp_path, tmp_path, from_shipped=False, as_in_format_2=Record(tmp_path).began_before_format_3)
    assert ("crop_size" in plan.training("teacher", None)[1]) == (not stored)


def test_a_bad_label_stops_the_command_before_it_writes(adapt, labelled, tmp_path, capsys):
    labels = shutil.copytree(labelled, tmp_path / "labelled")
    Image.new("L", (9, 9)).save(labels / "labels/field2.png")
    assert adapt(tmp_path / "out", STAGES, labels=labels) == 1
    assert "field2.png: the label is 9×9" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
