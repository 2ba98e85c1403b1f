"""The shipped bundles, through MONAI's own entry points."""

import json
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from monai.bundle import ckpt_export, create_workflow, load, onnx_export, run, verify_metadata, verify_net_in_out

from stainseg_monai.analysis.runtimes.on_openvino import _import_openvino
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import SHIPPED, Bundle, shipped_bundles
from stainseg_monai.networks.loading import load_network

pytestmark = pytest.mark.filterwarnings("ignore")

# What MONAI's published schema requires; the schema itself is a download.
TENSOR = {"required": ["type", "format", "num_channels", "spatial_shape", "dtype", "value_range"]}
TENSORS = {"additionalProperties": TENSOR}
SCHEMA = {
    "required": [
        *("schema", "version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version"),
        *("task", "description", "authors", "copyright", "network_data_format"),
    ],
    "properties": {
        "network_data_format": {
            "required": ["inputs", "outputs"],
            "properties": {"inputs": TENSORS, "outputs": TENSORS},
        }
    },
}


ROOTS = [Bundle.shipped(name).root for name in ("fast", "teacher", "student", "hdgan")]
each_bundle = pytest.mark.parametrize("root", ROOTS, ids=lambda root: root.name)


def files(root, config="inference.yaml"):
    return {
        "config_file": str(root / "configs" / config),
        "meta_file": str(root / "configs/metadata.json"),
        "bundle_root": str(root),
    }


@each_bundle
def test_the_bundle_passes_the_model_zoos_checks(root, tmp_path):
    for file in ("LICENSE", "docs/README.md", "models/model.pt", "configs/logging.conf"):
        assert (root / file).is_file()
    metadata = json.loads((root / "configs/metadata.json").read_bytes())
    assert metadata["version"] in metadata["changelog"]
    assert re.fullmatch(r"\w+", metadata["name"])
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    verify_metadata(files(root)["meta_file"], filepath=str(tmp_path / "schema.json"))
    verify_net_in_out("network_def", device="cpu", n=3, **files(root, "inference.json"))
    for kind, config in (("infer", "inference.yaml"), ("infer", "inference.json"), ("train", "train.json")):
        assert create_workflow(workflow_type=kind, **files(root, config)).check_properties() == []


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
@pytest.mark.parametrize("name", SHIPPED)
def test_load_returns_the_trained_network(name, workflow_type, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundle, image = Bundle.shipped(name), torch.rand(1, 3, 32, 32)
    other = {"model_file": f"models/{bundle.weights.name}", "net_override": {"architecture": bundle.architecture}}
    arguments = {} if bundle.weights.name == "model.pt" else other
    network = load(
        bundle.root.name, bundle_dir=shipped_bundles(), workflow_type=workflow_type, device="cpu", **arguments
    )
    assert torch.equal(network.eval()(image), load_network(bundle)(image))


@pytest.mark.parametrize("root", [ROOTS[0], *ROOTS[2:]], ids=lambda root: root.name)
def test_exports_compute_what_the_network_does(root, tmp_path):
    weights, image = str(root / "models/model.pt"), torch.rand(1, 3, 32, 32)
    ckpt_export("network_def", str(tmp_path / "model.ts"), weights, **files(root))
    onnx_export(
        "network_def", str(tmp_path / "model.onnx"), weights, input_shape=image.shape, use_trace=True, **files(root)
    )
    exported = (
        _import_openvino().Core().compile_model(tmp_path / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    )
    with torch.no_grad():
        expected = load_network(Bundle(root))(image)
        assert torch.allclose(torch.jit.load(tmp_path / "model.ts")(image), expected, atol=1e-3)
    assert np.allclose(exported(image.numpy())[0], expected, atol=1e-3)


def test_the_evaluate_config_writes_scores(labelled, tmp_path):
    run(dataset_dir=str(labelled), output_dir=str(tmp_path), mpp=0.5, **files(ROOTS[0], "evaluate.yaml"))
    name, f1, *_ = (tmp_path / "scores.csv").read_text().splitlines()[-1].split(",")
    assert name == "overall"
    assert float(f1) > 0.7


def test_a_forgotten_bundle_root_gets_one_clear_line(tile_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    words = ["--config_file", str(ROOTS[0] / "configs/inference.yaml"), "--dataset_dir", str(tile_file)]
    monkeypatch.setattr(sys, "argv", ["monai.bundle", "run", *words])
    with pytest.raises(RuntimeError) as raised:
        runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
    capsys.readouterr()
    sys.excepthook(raised.type, raised.value, raised.tb)  # as the interpreter would on its way out
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("add --bundle_root with the folder above configs/")


def test_the_bundle_command_and_ours_give_the_same_nuclei_on_a_slide(real_data, tmp_path):
    slide, root = real_data / "formats/slides/CMU-1-Small-Region.svs", ROOTS[0]
    words = ["--bundle_root", root, "--dataset_dir", slide, "--output_dir", tmp_path / "a", "--outputs", "geojson"]
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", root / "configs/inference.yaml"]
    subprocess.run([*command, *words], check=True)
    assert main(["run", str(slide), "--output", str(tmp_path / "b"), "--outputs", "geojson"]) == 0
    theirs, ours = ((tmp_path / name / slide.stem / "nuclei.geojson").read_text() for name in "ab")
    assert theirs == ours
    assert ours.count("Polygon") > 1000
