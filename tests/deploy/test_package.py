import json
import os
import re
import subprocess

import pytest

from stainseg_monai import __version__
from stainseg_monai.apps.deploy.packager import stage
from stainseg_monai.core.bundle import Bundle
from tests.deploy.commands import ROOT, make
from tests.dicom.slides import read_outlines, write_series


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """What the real packager prints up to the point where it needs a Docker engine, which it is not given."""
    folder = tmp_path_factory.mktemp("docker")
    done = make("package-deploy", env={"DOCKER_HOST": f"unix://{folder}/none", "DOCKER_CONFIG": str(folder)}, TAG="a:1")
    assert done.returncode != 0
    return lambda name: re.search(rf"=+ Begin {name} =+\n(.*?)\n[^\n]*=+ End {name}", done.stdout, re.DOTALL)[1]


def test_the_manifests_describe_the_application(printed):
    app, package = json.loads(printed("app.json")), json.loads(printed("pkg.json"))
    assert (app["sdk"], app["sdkVersion"], app["version"]) == ("monai-deploy", "4.0.0", __version__)
    assert json.loads(app["command"]) == ["python3", "/opt/holoscan/app"]
    assert app["input"]["formats"] == app["output"]["formats"] == ["file"]
    assert package["models"] == {"model": app["environment"]["HOLOSCAN_MODEL_PATH"] + "/model"}
    assert "gpu" not in package["resources"]


def test_the_dockerfile_installs_the_pinned_requirements_the_application_and_its_model(printed):
    lines = [" ".join(line.split()) for line in printed("Dockerfile").splitlines()]
    assert {
        "FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04 AS base",
        'LABEL tag="a:1"',
        "RUN pip install --no-cache-dir --user -r /tmp/requirements.txt",
        "COPY ./models /opt/holoscan/models",
        "COPY ./docs /opt/holoscan/docs",
        "COPY ./app /opt/holoscan/app",
    } <= set(lines)
    pins = re.findall(r"(?m) (\S+)$", printed("requirements.txt"))
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", pin) for pin in pins)
    assert not any("stainseg" in pin for pin in pins)  # it is copied in, and is not on PyPI
    tested = (ROOT / "constraints.txt").read_text().splitlines()
    wanted = [pin for pin in tested if pin.split("==")[0] in ("torch", "monai", "openvino", "highdicom", "wsidicom")]
    assert len(wanted) == 5 and {*wanted, "monai-deploy-app-sdk==4.0.0", "holoscan-cu13==4.2.0"} <= set(pins)


def test_the_staged_files_run_as_the_image_would_run_them(tmp_path, tissue, analyzer):
    stage(fast := Bundle.find("fast"), tmp_path)
    weights = sorted(file.name for file in tmp_path.rglob("*") if file.suffix in (".pt", ".onnx"))
    assert weights == [fast.int8_onnx.name, fast.onnx.name, "model.pt"]
    assert "no approved medical device" in " ".join((tmp_path / "docs" / "README.md").read_text().split())

    write_series(tmp_path / "input", tissue[0], series="2.25.41")
    folders = {"INPUT": "input/", "OUTPUT": "output/", "MODEL": str(tmp_path / "models")}
    (libraries,) = ROOT.glob(".venv-deploy/lib/*/site-packages/nvidia/cu13/lib")
    env = os.environ | {f"HOLOSCAN_{name}_PATH": value for name, value in folders.items()}
    # Only the staged model is there to find: the staged code has no shipped bundles beside it.
    command = [ROOT / ".venv-deploy/bin/python", tmp_path / "app"]
    subprocess.run(command, cwd=tmp_path, env=env | {"LD_LIBRARY_PATH": str(libraries)}, check=True, timeout=200)
    assert len(read_outlines(tmp_path / "output/2.25.41/nuclei.dcm")[0]) == analyzer(tissue[0], 0.25).count


def test_weights_for_non_commercial_use_are_not_packaged():
    done = make("package-deploy", MODEL="fast-research")
    assert done.returncode != 0 and "not packaged, as its licence is CC BY-NC-SA" in done.stdout
