"""The standard keys of an inference config are what runs on each tile."""

import csv
import json

import numpy as np
import pytest
import torch
from monai.bundle import create_workflow, run
from monai.data import DataLoader, decollate_batch
from monai.transforms import Compose, EnsureChannelFirstd, LoadImaged
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.bundle import Bundle, load_network
from stainseg_monai.cli import main
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.transforms import DecodeNucleid, ToModelGridd

pytestmark = pytest.mark.filterwarnings("ignore")

RGB, LABELS = synthetic_tissue(250, 410, mpp=0.3, seed=3)
FAST = Bundle.shipped("fast")


def config(name="fast", file="inference.yaml"):
    bundle = Bundle.shipped(name)
    return {"config_file": str(bundle.root / "configs" / file), "bundle_root": str(bundle.root), "mpp": 0.3}


@pytest.fixture(scope="module")
def tile(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "tile.png"
    Image.fromarray(RGB).save(path)
    return path


@pytest.fixture
def analyse(tile, tmp_path):
    """Runs a bundle over two tiles, and returns the rows of its table."""

    def run_bundle(name="fast", file="inference.yaml", **overrides):
        settings = {"outputs": "table,normalized", "tile_size": 256, "normalizer": "none", **overrides}
        run(dataset_dir=str(tile), output_dir=str(tmp_path), **config(name, file), **settings)
        return list(csv.DictReader((tmp_path / "tile/nuclei.csv").read_text().splitlines()))

    return run_bundle


@pytest.fixture(scope="module")
def expected():
    return Analyzer(precision="f32", normalizer="none")(RGB, 0.3)


@pytest.mark.parametrize("key", ["preprocessing", "network_def", "inferer", "postprocessing"])
@pytest.mark.parametrize("name", ["fast", "hdgan"])
def test_a_run_needs_each_standard_key(analyse, name, key):
    with pytest.raises(RuntimeError, match="1/0"):
        analyse(name, **{key: "$1/0"})


@pytest.mark.parametrize(("file", "weights"), [("inference.yaml", "model.pt"), ("inference.json", "fast_lean.pt")])
def test_the_defaults_write_what_the_command_line_does(analyse, tile, tmp_path, file, weights):
    assert len(analyse(file=file, weights=weights)) > 20
    model = FAST.settings["weights"][weights]["name"]
    words = f"--mpp 0.3 --outputs table,normalized --tile_size 256 --normalizer none --model {model}".split()
    assert main(["run", str(tile), "--output", str(tmp_path / "cli"), *words]) == 0
    assert (tmp_path / "cli/tile/nuclei.csv").read_text() == (tmp_path / "tile/nuclei.csv").read_text()
    theirs, ours = (json.loads((tmp_path / path / "summary.json").read_text()) for path in ("tile", "cli/tile"))
    assert (theirs["settings"], theirs["fingerprint"]) == (ours["settings"], ours["fingerprint"])


class NoCentres(torch.nn.Module):
    def forward(self, image):
        return torch.full((len(image), len(FAST.channels), *image.shape[2:]), -9.0)


BLANK = {"_target_": "Lambdad", "keys": "image", "func": "$lambda image: image * 0 + 230"}
NOTHING_FOUND = {
    "preprocessing": {"preprocessing::transforms::0": BLANK},
    "network": {"network_def": {"_target_": NoCentres}},
    "inferer": {"inferer": "$lambda inputs, network: network(inputs) - 99"},
    "postprocessing": {"postprocessing": "$lambda item: {**item, 'pred': item['pred'][:1] > 99}"},
    None: {"thresholds::min_area_um2": 5000},
}


@pytest.mark.parametrize("step", NOTHING_FOUND)
def test_overriding_a_step_changes_a_finished_result(analyse, step, tmp_path):
    assert analyse()
    assert analyse(**NOTHING_FOUND[step]) == []
    assert json.loads((tmp_path / "tile/summary.json").read_text())["settings"].get("overridden") == step
    assert np.array_equal(read_image(tmp_path / "tile/normalized.ome.tif"), RGB)


def test_a_network_with_the_same_layers_but_other_weights_is_not_replaced_by_the_export(analyse):
    assert (
        analyse(network="$@network_def.eval().apply(lambda layer: [p.data.zero_() for p in layer.parameters()])")
        != analyse()
    )


def test_monais_own_parts_can_take_the_place_of_ours(analyse, expected):
    preprocessing = [
        {"_target_": "LoadImaged", "keys": "image"},
        {"_target_": "ScaleIntensityRanged", "keys": "image", "a_min": 0, "a_max": 255, "b_min": 0, "b_max": 1},
    ]
    postprocessing = [
        {"_target_": "Lambdad", "keys": "pred", "func": "$lambda maps: maps[:1]"},
        {"_target_": "AsDiscreted", "keys": "pred", "threshold": 0},
    ]
    inferer = {"_target_": "SlidingWindowInferer", "roi_size": [128, 128], "sw_batch_size": 2, "mode": "gaussian"}
    steps = {"preprocessing::transforms": preprocessing, "postprocessing::transforms": postprocessing}
    areas = [float(row["area_um2"]) for row in analyse(inferer=inferer, **steps)]
    assert sum(areas) == pytest.approx((expected.labels > 0).sum() * 0.3**2, rel=0.05)
    assert len(areas) == pytest.approx(expected.count, rel=0.3)


def test_a_step_after_the_decoder_sees_instance_ids(analyse, expected):
    odd_ids = {"_target_": "Lambdad", "keys": "pred", "func": "$lambda ids: ids * (ids % 2)"}
    steps = [DecodeNucleid("pred", FAST.spec.thresholds, FAST.channels), odd_ids]
    rows = analyse(precision="f32", tile_size=None, **{"postprocessing::transforms": steps})
    areas = np.bincount(expected.labels.ravel())[1::2] * 0.3**2
    assert sorted(float(row["area_um2"]) for row in rows) == pytest.approx(sorted(areas), abs=0.01)


@pytest.mark.parametrize("inferer", [{"_target_": "SimpleInferer"}, "$lambda inputs, network: network(inputs)"])
def test_the_guided_normalizer_gives_the_command_lines_colours_through_the_steps(analyse, inferer, tmp_path):
    rows, expected = analyse(normalizer="guided", tile_size=None, inferer=inferer), Analyzer()(RGB, 0.3)
    assert len(rows) == expected.count
    assert np.array_equal(read_image(tmp_path / "tile/normalized.ome.tif"), expected.normalized)


def test_the_generators_steps_make_its_colours(analyse, tmp_path):
    analyse("hdgan")
    restained = read_image(tmp_path / "tile/normalized.ome.tif")
    assert np.array_equal(restained, Analyzer(normalizer="hdgan")(RGB, 0.3).normalized)
    analyse("hdgan", **{"postprocessing::transforms::0::b_max": 128})
    assert read_image(tmp_path / "tile/normalized.ome.tif").mean() == pytest.approx(restained.mean() / 2, rel=0.05)


@pytest.mark.parametrize("name", ["fast", "student"])
def test_the_dataset_collates_and_the_keys_alone_give_the_analyzers_nuclei(name, tile):
    workflow = create_workflow(workflow_type="infer", dataset_dir=str(tile), **config(name))
    workflow.dataset.data *= 2
    batch = next(iter(DataLoader(workflow.dataset, batch_size=2, num_workers=int(name == "fast"))))
    with torch.no_grad():
        batch["pred"] = workflow.inferer(batch["image"], workflow.parser.get_parsed_content("network"))
    result = Analyzer(name, precision="f32", normalizer="none")(RGB, 0.3)
    for item in map(workflow.postprocessing, decollate_batch(batch)):
        assert len(item["nuclei"]) == result.count
        assert segmentation_scores(item["pred"][0].numpy(), result.labels)["pq"] > 0.999
    assert torch.equal(workflow.preprocessing({"image": RGB})["image"], batch["image"][0])


def test_the_grid_takes_what_monais_loader_gives(tile):
    steps = Compose([LoadImaged("image"), EnsureChannelFirstd("image"), ToModelGridd("image", 0.5, mpp=0.3)])
    transposed = ToModelGridd("image", 0.5)({"image": RGB.transpose(1, 0, 2), "mpp": 0.3})
    assert torch.equal(steps({"image": tile})["image"], transposed["image"])


def test_a_network_with_a_long_stride_gets_whole_strides_and_the_nuclei_keep_their_places(expected):
    item = ToModelGridd("image", FAST.spec.mpp, stride_px=96)({"image": RGB, "mpp": 0.3})
    assert [side % 96 for side in item["image"].shape[1:]] == [0, 0]
    with torch.no_grad():
        item["pred"] = load_network(FAST)(item["image"][None])[0]
    labels = DecodeNucleid("pred", FAST.spec.thresholds, FAST.channels)(item)["pred"][0].numpy()
    assert segmentation_scores(labels, expected.labels)["pq"] > 0.9
