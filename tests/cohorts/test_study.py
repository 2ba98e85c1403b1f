"""The manual's worked study, run as it is printed."""

import csv
import json
import re
from pathlib import Path

import pytest
import tifffile
from PIL import Image
from shapely.geometry import box, mapping

from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.stain.synthetic import synthetic_tissue

BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (Path(__file__).parents[2] / "docs/study.md").read_text("utf-8"), re.S))
OUTLINES = {"left": ("Tumor", 0, 128), "middle": ("Stroma", 128, 192), "right": ("Tumor", 192, 288)}


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    Path("study.csv").write_text(BLOCKS["csv"])
    features = [
        {
            "type": "Feature",
            "geometry": mapping(box(left, 0, right, 192)),
            "properties": {"name": name, "classification": {"name": kind}},
        }
        for name, (kind, left, right) in OUTLINES.items()
    ]
    for seed, row in enumerate(rows("study.csv")):
        for file in (row["image"], row["region"]):
            Path(file).parent.mkdir(exist_ok=True)
        tifffile.imwrite(
            row["image"], synthetic_tissue(192, 288, seed=seed)[0], resolution=(2e4, 2e4), resolutionunit=3
        )
        Path(row["region"]).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert main(BLOCKS["sh"].split()[1:]) == 0


def test_the_tables_carry_each_results_measures_and_the_manifests_text(study):
    slides, regions = rows("results/cohort.csv"), rows("results/cohort_regions.csv")
    assert [row["patient"] for row in slides] == ["001", "001", "002", "003", "004"]
    for slide in slides:
        own = rows(f"results/{slide['folder']}/regions.csv")
        listed = [row for row in regions if row["input"] == slide["input"]]
        assert [{name: row[name] for name in own[0]} for row in listed] == own
        assert [(row["region"], row["arm"]) for row in listed] == [(name, slide["arm"]) for name in OUTLINES]
        assert slide.keys() >= own[0].keys() - {"class"}
        assert int(slide["nuclei"]) == sum(int(row["nuclei"]) for row in own) > 0


@pytest.mark.skipif("immune" not in Bundle.find("fast").spec.types, reason="the default weights have no types")
def test_the_script_draws_each_patients_immune_density(study):
    exec(BLOCKS["python"], names := {})
    nuclei = rows("results/a1/nuclei.csv") + rows("results/a2/nuclei.csv")
    immune = sum(row["type"] == "immune" and row["region"] != "middle" for row in nuclei)
    assert names["density"]["control", "001"] == pytest.approx(immune / (2 * 0.112 * 0.096), rel=0.05)  # mm of tumour
    assert [label.get_text() for label in names["axes"].get_xticklabels()] == ["control", "treated"]
    assert list(names["axes"].lines[0].get_ydata()) == list(names["density"]["control"])
    assert Image.open("immune_density.png").size == (640, 720)
