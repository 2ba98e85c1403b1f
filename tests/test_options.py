"""An option is declared once, in core/options.py."""

import json
import shutil
import subprocess
import sys
from dataclasses import FrozenInstanceError
from pathlib import Path

import pytest

from stainseg_monai import Analyzer, Options, StainsegError
from stainseg_monai.cli import main

ROOT = Path(__file__).parents[1]
ANCHOR = "\n    def __post_init__"
NEW_FIELD = '    flavour: str = _option("plain", "a taste for the test.", _one_of("plain", "mint"))\n'
EVERY_INTERFACE = """
import json, runpy, sys, types
from stainseg_monai import Analyzer, cli
from stainseg_monai.apps.deploy import command as deploy
from stainseg_monai.commands import serving
from stainseg_monai.apps.label.workspace import Workspace

seen = {"python": Analyzer(flavour="mint").options.flavour}
seen["fingerprint"] = "mint" if Analyzer(flavour="mint").fingerprint != Analyzer().fingerprint else "same"

cli.main(["run", sys.argv[1], "--output", "out", "--mpp", "0.25", "--outputs", "summary", "--flavour", "mint"])
seen["summary"] = json.load(open("out/tile/summary.json"))["settings"]["flavour"]

# Label's and Deploy's libraries have their own environments, so each command is followed up to its first use of them.
def serve(studies, host, port, **settings):
    seen["label"] = Workspace(studies, **json.loads(json.dumps(settings))).analyzer().options.flavour
serving.find_spec = bool
sys.modules["stainseg_monai.apps.label.server"] = types.SimpleNamespace(serve=serve)
cli.main(["label", "--studies", "out", "--flavour", "mint"])

def application(analyzer, *folders):
    seen["deploy"] = analyzer.options.flavour
    raise KeyboardInterrupt
deploy.import_sdk_alone = bool
sys.modules["stainseg_monai.apps.deploy.application"] = types.SimpleNamespace(StainsegApplication=application)
sys.argv[1:] = ["-i", "out", "-o", "out", "--flavour", "mint"]
deploy.main()

del sys.argv[1:]
runpy.run_module("bundle_sources.generate", run_name="__main__")
print(json.dumps(seen))
"""


def test_one_new_field_reaches_every_interface(tile_file, tmp_path):
    for name in ("stainseg_monai", "bundle_sources", "bundles"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "LICENSE", tmp_path)
    declarations = tmp_path / "stainseg_monai/core/options.py"
    declarations.write_text(declarations.read_text("utf-8").replace(ANCHOR, NEW_FIELD + ANCHOR), "utf-8")
    command = [sys.executable, "-c", EVERY_INTERFACE, tile_file]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert seen == dict.fromkeys(["python", "fingerprint", "summary", "label", "deploy"], "mint"), done.stderr
    config = json.loads((tmp_path / "bundles/stainseg_fast/configs/inference.json").read_bytes())
    assert (config["flavour"], config["options"]["flavour"]) == ("plain", "@flavour")


def test_the_analyzers_arguments_keep_their_order():
    options = Analyzer("fast", "none", None, "cpu", 128, "f32", 3, "high").options
    assert options.changed == {
        "model": "fast",
        "normalizer": "none",
        "device": "cpu",
        "tile_size": 128,
        "precision": "f32",
        "workers": 3,
        "quality": "high",
    }
    with pytest.raises(FrozenInstanceError):
        options.quality = "standard"


@pytest.mark.parametrize(
    ("name", "value"),
    [("workers", 0), ("workers", "2.5"), ("default_mpp", 40), ("quality", "best"), ("device", "cuda:x")],
)
def test_a_wrong_value_is_refused_by_name(name, value):
    with pytest.raises(StainsegError, match=name):
        Options(**{name: value})


def test_default_mpp_and_workers_work_from_the_command_line(tile_file, tmp_path):
    assert (
        main(["run", str(tile_file), f"--output={tmp_path}", "--outputs=report", "--default_mpp=0,25", "--workers=1"])
        == 0
    )
    summary = json.loads((tmp_path / "tile/summary.json").read_text())
    assert (summary["mpp"], summary["mpp_source"]) == (0.25, "default")
    assert "as stated by the user for files that record none" in (tmp_path / "tile/report.html").read_text("utf-8")
