import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from monai.bundle import (
    ConfigParser,
    ckpt_export,
    create_workflow,
    onnx_export,
    run,
    verify_metadata,
    verify_net_in_out,
)
from onnx.reference import ReferenceEvaluator

from stainseg_monai import Analyzer
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores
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


finding_nuclei = pytest.mark.parametrize("root", ["fast", "teacher", "student"], indirect=True)


@pytest.fixture(params=["fast", "teacher", "student", "hdgan"])
def root(request, tmp_path):
    return shutil.copytree(Bundle.find(request.param).root, tmp_path / "bundle")


def files(root, config="inference"):
    return {
        "config_file": str(root / f"configs/{config}.yaml"),
        "meta_file": str(root / "configs/metadata.json"),
        "bundle_root": str(root),
    }


def test_the_bundle_passes_monais_checks(root, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    verify_metadata(files(root)["meta_file"], filepath=str(tmp_path / "schema.json"))
    verify_net_in_out("network_def", device="cpu", n=3, **files(root))
    assert create_workflow(workflow_type="infer", **files(root)).check_properties() == []
    assert create_workflow(workflow_type="train", **files(root, "train")).check_properties() == []


def test_exports_compute_what_the_network_does(root):
    weights, image = str(root / "models/model.pt"), torch.rand(1, 3, 32, 32)
    ckpt_export("network_def", str(root / "model.ts"), weights, **files(root))
    onnx_export(
        "network_def", str(root / "model.onnx"), weights, input_shape=image.shape, use_trace=True, **files(root)
    )
    exported = ReferenceEvaluator(str(root / "model.onnx"))
    with torch.no_grad():
        expected = load_network(Bundle(root))(image)
        assert torch.allclose(torch.jit.load(root / "model.ts")(image), expected, atol=1e-3)
    assert np.allclose(exported.run(None, {exported.input_names[0]: image.numpy()})[0], expected, atol=1e-3)


@finding_nuclei
def test_the_standard_keys_alone_give_the_analyzers_nuclei(root, tile_file, tissue):
    parser = ConfigParser()
    parser.read_config(root / "configs/inference.yaml")
    parser.update({"bundle_root": str(root), "mpp": 0.263})
    network, preprocessing, inferer, postprocessing = (
        parser.get_parsed_content(key) for key in ("network_def", "preprocessing", "inferer", "postprocessing")
    )
    network.load_state_dict(torch.load(root / "models/model.pt", weights_only=True))
    item = preprocessing({"image": str(tile_file)})
    with torch.no_grad():
        labels = postprocessing({**item, "pred": inferer(item["image"][None], network.eval())[0]})["pred"][0].numpy()
    expected = Analyzer(root, precision="f32")(tissue[0], 0.263)
    assert labels.max() == expected.count
    assert segmentation_scores(labels, expected.labels)["pq"] > 0.999


@finding_nuclei
def test_the_evaluate_config_writes_scores(root, labelled, tmp_path):
    run(dataset_dir=str(labelled), output_dir=str(tmp_path), mpp=0.5, **files(root, "evaluate"))
    name, f1, *_ = (tmp_path / "scores.csv").read_text().splitlines()[-1].split(",")
    assert name == "overall"
    assert float(f1) > 0.7


@pytest.mark.parametrize("real", [False, True])
def test_the_bundle_command_and_ours_give_the_same_nuclei(real, request, tile_file, tmp_path):
    image = request.getfixturevalue("real_data") / "formats/slides/CMU-1-Small-Region.svs" if real else tile_file
    mpp, root = [] if real else ["--mpp", "0.25"], Bundle.find("fast").root
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", root / "configs/inference.yaml"]
    subprocess.run(
        [*command, "--bundle_root", root, "--dataset_dir", image, "--output_dir", tmp_path / "a", *mpp], check=True
    )
    assert main(["run", str(image), "--output", str(tmp_path / "b"), *mpp]) == 0
    theirs, ours = ((tmp_path / name / image.stem / "nuclei.geojson").read_text() for name in "ab")
    assert theirs == ours
    assert ours.count("Polygon") > 40


@pytest.mark.parametrize("root", ["hdgan"], indirect=True)
def test_the_generators_bundle_restains_as_the_analyzer_does(root, tile_file, tissue, tmp_path):
    run(dataset_dir=str(tile_file), output_dir=str(tmp_path), mpp=0.25, **files(root))
    expected = Analyzer(normalizer="hdgan")(tissue[0], 0.25).normalized
    assert np.array_equal(read_image(tmp_path / "tile/normalized.ome.tif"), expected)
