import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.analysis.detector import Detector
from stainseg_monai.cli import main
from stainseg_monai.workflows.evaluation import score_model
from tests.io.test_label_formats import BOXES, TRUTH, TYPES

CLASSES = "1=Tumor,2=lymphocyte,3=mitosis"


def evaluate(*words):
    return main(["evaluate", *map(str, words)])


def rows_of(path):
    with path.open() as file:
        return {
            row[0]: dict(zip(header, row, strict=True))
            for header in [next(csv.reader(file))]
            for row in csv.reader(file)
        }


def save_points(path, numbers, names):
    rows = (f"{BOXES[n][0] + 5},{BOXES[n][1] + 4},{names[n % 3]}" for n in numbers)
    path.write_text("\n".join(["x,y,type", *rows]))


@pytest.fixture
def study(tmp_path):
    """Four test images of three patients, with every kind of label, and what two models saved for them."""
    for folder in ("images", "labels", "types", "points", "good", "poor"):
        (tmp_path / folder).mkdir()
    for index, name in enumerate(["a", "b", "c", "<d>"]):
        Image.new("RGB", (320, 240), "pink").save(tmp_path / f"images/{name}.png")
        Image.fromarray(TRUTH).save(tmp_path / f"labels/{name}.png")
        Image.fromarray(TYPES).save(tmp_path / f"types/{name}.png")
        save_points(tmp_path / f"points/{name}.csv", range(300), "123")
        np.save(tmp_path / f"good/{name}.npy", np.dstack([TRUTH, np.where(TYPES == 3, 1, TYPES)]))
        np.save(tmp_path / f"poor/{name}.npy", np.dstack([TRUTH * (30 * (index + 1) < TRUTH), TYPES > 0]))
    return tmp_path


def manifest(study, *columns, splits=("Testing",) * 4):
    folders = {"label": "labels/{}.png", "types": "types/{}.png", "points": "points/{}.csv"}
    rows = (
        ",".join([f"images/{name}.png", patient, split, "0.25", *(folders[column].format(name) for column in columns)])
        for name, patient, split in zip(["a", "b", "c", "<d>"], "ppqr", splits, strict=True)
    )
    (study / "index.csv").write_text("\n".join([",".join(["image,patient,split,mpp", *columns]), *rows]))
    return study / "index.csv"


@pytest.mark.parametrize("columns", [("label", "types"), ("label", "points"), ("points",), ("types",)])
def test_types_are_scored_from_any_kind_of_label(study, columns):
    given = ["--labelled", manifest(study, *columns), "--predictions", study / "good", "--classes", CLASSES]
    assert evaluate(*given, "--output", study / "scores.json") == 0
    saved = json.loads((study / "scores.json").read_text())
    assert {name: saved["overall"][name] for name in ("type_accuracy", "accuracy_Tumor")} == {
        "type_accuracy": 1,
        "accuracy_Tumor": 1,
    }
    assert saved["confusion"]["mitosis"]["Tumor"] == 400
    assert ("aji" in saved["overall"]) == ("label" in columns)
    assert saved["overall"].get("f1_Tumor") == (None if columns == ("types",) else 800 / (800 + 2 * 400))


def test_models_are_compared_with_intervals_over_patients_and_pictures(study):
    (study / "classes.json").write_text('{"1": "epithelial", "2": "immune", "3": "stromal"}')
    good, poor = str(study / "good"), str(study / "poor")
    given = ["--labelled", manifest(study, "label", "types"), "--predictions", f"{good},{poor}"]
    assert evaluate(*given, "--output", study / "scores.csv", "--report", study / "scores.html") == 0
    rows = rows_of(study / "scores.csv")
    assert list(rows[good])[:5] == ["model", "f1", "miou", "aji", "pq"]
    assert [float(rows[poor][name]) for name in ("count_bias", "precision", "recall")] == [-0.25, 1, 0.75]
    # The patients' recalls are 0.85, 0.7 and 0.6, and the first one's two images are never drawn apart.
    assert [float(rows[poor][f"recall_{end}"]) for end in ("low", "high")] == pytest.approx([0.6, 0.85])
    assert float(rows[f"{poor} minus {good}"]["recall_high"]) == pytest.approx(-0.15)
    assert "(missed)" in (study / "scores.confusion.csv").read_text()
    page = (study / "scores.html").read_text()
    assert page.count("data:image/jpeg") == 8
    assert page.split("Worst fields")[2].split("<b>")[1].startswith("&lt;d&gt;</b>: 120 missed")


@pytest.mark.parametrize(
    ("splits", "scored"),
    [
        (["Training", "train", "TESTING", "val"], ["c"]),
        (["train", "", "valid", "Validation"], ["c", "<d>"]),
        (["", "", "", ""], ["a", "b", "c", "<d>"]),
        (["train", "train", "fold 2", ""], None),
    ],
)
def test_training_rows_are_never_scored_unasked(study, splits, scored, capsys):
    given = ["--labelled", manifest(study, "label", splits=splits), "--predictions", study / "good"]
    assert evaluate(*given, "--output", study / "scores.csv") == (scored is None)
    if scored:
        assert list(rows_of(study / "scores.csv")) == [*scored, "overall"]
    else:
        assert "--split (it has fold 2, train)" in capsys.readouterr().err
        assert evaluate(*given, "--split", "Training") == 0


def test_only_earlier_scores_are_replaced(study, capsys):
    given = ["--labelled", manifest(study, "points"), "--predictions", study / "good"]
    (study / "notes.csv").write_text("mine")
    for name, cause in [("index.csv", "is an input"), ("points/a.csv", "not"), ("notes.csv", "not written by")]:
        before = (study / name).read_bytes()
        assert evaluate(*given, "--output", study / name) == 1
        assert cause in capsys.readouterr().err
        assert (study / name).read_bytes() == before
    assert evaluate(*given, "--output", study / "scores.csv") == evaluate(*given, "--output", study / "scores.csv") == 0
    (study / "scores.csv").write_text("edited")
    assert evaluate(*given, "--output", study / "scores.csv") == 0
    assert (study / "scores.kept.csv").read_text() == "edited"


def test_a_runs_latest_results_score_as_its_model_does(labelled, tmp_path):
    """The first run leaves results of other pixels under the same names."""
    shutil.copytree(labelled / "images", tmp_path / "old")
    (tmp_path / "old/field0.png").write_bytes((labelled / "images/field1.png").read_bytes() + b"\0")
    options = ["--output", str(tmp_path / "out"), "--mpp", "0.5", "--outputs", "labels,table", "--normalizer", "none"]
    assert main(["run", str(tmp_path / "old/field0.png"), *options]) == 0
    assert main(["run", str(labelled / "images"), *options]) == 0
    assert evaluate("-p", tmp_path / "out", "--labels", labelled / "labels", "-o", tmp_path / "saved.csv") == 0
    assert evaluate("--labelled", labelled, "--mpp", 0.5, "-o", tmp_path / "model.csv") == 0
    assert rows_of(tmp_path / "saved.csv") == rows_of(tmp_path / "model.csv")
    assert float(rows_of(tmp_path / "saved.csv")["field0"]["aji"]) > 0.5


def test_a_patient_in_both_train_and_test_is_refused(study, capsys):
    labelled = manifest(study, "label", splits=["train", "test", "test", "test"])
    assert evaluate("--labelled", labelled, "--predictions", study / "good") == 1
    assert "the patient p is in both train and test" in capsys.readouterr().err


class LeftOrRight(Detector):
    """The shipped outlines, typed by the half of the field that they lie in."""

    def __init__(self):
        super().__init__()
        untyped = [name for name in self.spec.channels if not name.startswith("type:")]
        self.spec = replace(self.spec, channels=(*untyped, "type:epithelial", "type:immune"))

    def decode(self, maps, placement):
        nuclei = super().decode(maps, placement)
        return nuclei.with_attributes(
            type=(nuclei.centroids[0] > 100).astype(int), type_confidence=np.ones(len(nuclei))
        )


def test_a_models_types_are_matched_to_the_labels_classes(labelled, tmp_path):
    study = shutil.copytree(labelled, tmp_path / "study")
    (study / "types").mkdir()
    for index in range(3):
        Image.fromarray(np.uint8([[1] * 100 + [2] * 100] * 128)).save(study / f"types/field{index}.png")
    analyzer = Analyzer(normalizer="none", detector=LeftOrRight())
    right, swapped = (
        score_model(analyzer, study, mpp=0.5, classes=classes).overall
        for classes in ("1=Tumor,2=Lymphocyte", "1=immune,2=epithelial")
    )
    assert right["type_accuracy"] > 0.95
    assert right["f1_immune"] > 0.7
    assert swapped["type_accuracy"] == pytest.approx(1 - right["type_accuracy"])
