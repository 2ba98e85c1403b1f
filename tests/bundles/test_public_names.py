"""Configs name only public names, the API page lists those, and the manual's recipes run."""

import csv
import importlib
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from stainseg_monai.bundle.public_names import internal_names, public_names
from stainseg_monai.core.bundle import shipped_bundles
from stainseg_monai.stain.synthetic import synthetic_tissue

pytestmark = pytest.mark.filterwarnings("ignore")

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_configs_and_overlays_name_only_public_names():
    files = [*shipped_bundles().glob("*/configs/*.*"), *(ROOT / "configs").rglob("*.yaml")]
    named = {name for file in files if file.name != "metadata.json" for name in internal_names(file.read_text("utf-8"))}
    assert named == set()


def test_an_internal_name_is_noticed_however_it_is_written():
    config = "a: {_target_: stainseg_monai.core.bundle.Bundle}\nb: $from stainseg_monai.bundle import Batch"
    assert internal_names(config) == ["stainseg_monai.core.bundle.Bundle", "stainseg_monai.bundle.Batch"]


def test_the_api_page_lists_exactly_the_public_names():
    sections = re.split(r"\n## `(.*)`\n", (ROOT / "docs/api.md").read_text(encoding="utf-8"))[1:]
    listed = {
        module: sorted(re.findall(r"`(\w+)`", " ".join(re.findall(r"\n\|([^|]*)\|", text))))
        for module, text in zip(sections[::2], sections[1::2], strict=True)
    }
    assert listed == {module: sorted(names) for module, names in public_names().items()}
    assert all(hasattr(importlib.import_module(module), name) for module in listed for name in listed[module])


def test_the_names_in_the_manual_of_release_0_2_0_are_still_public():
    names = public_names()
    assert {"Analyzer", "StainsegError"} <= set(names["stainseg_monai"])
    assert "analyse_file" in names["stainseg_monai.analysis.outputs"]
    transforms = {"RandStaind", "SobelChannels", "SobelChannelsd", "GradientDensity", "GradientDensityd"}
    assert transforms <= set(names["stainseg_monai.transforms"])


@pytest.fixture
def recipes_folder(tmp_path, monkeypatch):
    shutil.copytree(shipped_bundles() / "stainseg_fast", tmp_path / "bundles/stainseg_fast")
    (tmp_path / "IN").mkdir()
    Image.fromarray(synthetic_tissue(250, 330, mpp=0.25, seed=1)[0]).save(tmp_path / "IN/tile.png")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("page", "printed"), [("api.md", r"[1-9]\d+ nuclei"), ("bundles.md", r"[1-9]\d+ nuclei in ids")]
)
def test_the_python_recipes_run(recipes_folder, page, printed, capsys):
    for block in blocks(page, "python"):
        exec(block, {})
    assert re.search(printed, capsys.readouterr().out)


def test_the_commands_and_the_overlay_in_the_manual_run(recipes_folder, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    Path("round.yaml").write_text(blocks("bundles.md", "yaml")[0])
    for words in map(shlex.split, "".join(blocks("bundles.md", "sh")).replace("\\\n", "").splitlines()):
        if words[0] == "cd":
            monkeypatch.chdir(words[1])
        elif words[3] != "onnx_export":  # slow, and tested beside the other export
            monkeypatch.setattr(sys, "argv", words[2:])
            runpy.run_module(words[2], run_name="__main__", alter_sys=True)
    every, kept = (
        list(csv.reader(Path(f"../../{out}/tile/nuclei.csv").read_text().splitlines())) for out in ("OUT", "ROUND")
    )
    assert 2 < len(kept) < len(every)
    assert Path("model.ts").is_file()
