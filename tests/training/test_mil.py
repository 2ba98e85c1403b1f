import copy
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.bundle import create_workflow, run, verify_net_in_out
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn import metrics

from stainseg_monai import StainsegError
from stainseg_monai.cli import main
from stainseg_monai.io.sources import Source
from stainseg_monai.metrics.classification import PatientBootstrap, weighted_scores
from stainseg_monai.mil import MilModels
from stainseg_monai.mil.bags import CentreSplit
from stainseg_monai.mil.extractors import Extractor, embed
from stainseg_monai.mil.models import DEFAULT_MODELS
from stainseg_monai.mil.patches import joined_regions, regions_of
from stainseg_monai.networks.resnet import ResNet18Features
from stainseg_monai.stain.colour_map import ColourMap, lattice
from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.bundles.conftest import as_before_monai_ran  # noqa: F401
from tests.training.helpers import assert_stores_none_of, rows

pytestmark = pytest.mark.filterwarnings("ignore")
CUBE = "<b>&.cube"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Tumour slides have one crowded patch. The second centre's scanner swaps red and blue, which `CUBE` undoes."""
    folder = tmp_path_factory.mktemp("study")
    torch.manual_seed(0)
    save_file(ResNet18Features().resnet.state_dict(), folder / "resnet.safetensors")
    (folder / "small.yaml").write_text(f"{{resnet: {folder / 'resnet.safetensors'}, patch_px: 64, epochs: 3}}")
    (folder / CUBE).write_bytes(ColourMap(lattice()[:, ::-1]).to_cube())
    lines = ["Slide;Label;Center"]
    for number in range(32):
        rgb, is_tumour, is_away = synthetic_tissue(64, 192, seed=number)[0], number % 2, number >= 20
        if is_tumour:
            rgb[:, 64:128] = synthetic_tissue(64, 64, mpp=1.2, seed=number)[0] * 0.6
        Image.fromarray(rgb[..., ::-1] if is_away else rgb).save(folder / f"{number}.png")
        lines.append(f"{number}.png;{'Tumour' if is_tumour else 'normal'};{'$away' if is_away else 'home'}")
    (folder / "slides.csv").write_text("\n".join(lines))
    options = {"manifest": "slides.csv", "output": "run", "config": "small.yaml", "normalizers": CUBE}
    command = ["train", "mil", *(f"--{name}={folder / value}" for name, value in options.items())]
    command += ["--mpp=0.5", "--test_centre=$away"]
    assert main(command) == 0
    return folder, command


def test_one_command_trains_here_and_tests_there_under_each_normalizer(study):
    scores = rows(study[0] / "run/test/scores.csv")
    assert [row["model"] for row in scores[::2]] == ["MI-Net", "MIL-RNN", "Att-MIL", "CLAM"]
    for direct, undone in zip(scores[::2], scores[1::2], strict=True):
        assert (direct["normalizer"], direct["p_auc"]) == ("none", "")
        assert float(undone["auc_low"]) <= float(undone["auc"]) > 0.9
        assert 0 < float(undone["p_auc"]) <= 1
    assert len(rows(study[0] / "run/test/predictions.csv")) == 2 * 12
    chart = ElementTree.parse(study[0] / "run/test/roc.svg")
    assert len(chart.findall(".//{*}polyline")) == 8
    assert chart.findall(".//{*}text")[-1].text.endswith(CUBE)


def test_the_bundle_gives_a_verdict_and_names_no_folder(study):
    assert "Against chance (0.5), on 4 held-out bags" in (study[0] / "run/docs/README.md").read_text()
    assert_stores_none_of(study[0] / "run", study[0])


def test_features_are_cached_for_each_slide_until_it_changes(study, tmp_path):
    folder, command = study

    def cached():
        return {file: file.stat().st_mtime_ns for file in (folder / "run/training/features").iterdir()}

    before = cached()
    assert len(before) == 20 + 2 * 12
    (folder / "30.png").touch()
    Image.open(folder / "31.png").transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(folder / "31.png")
    assert main(command) == 0
    assert before.items() < cached().items()
    assert len(cached()) == len(before) + 2


def test_the_trained_bundle_passes_the_checks_and_classifies_a_folder(study, tmp_path):
    root = shutil.copytree(study[0] / "run", tmp_path / "bundle")
    files = {"meta_file": str(root / "configs/metadata.json"), "bundle_root": str(root)}
    infer, train = ({**files, "config_file": str(root / f"configs/{name}.yaml")} for name in ("inference", "train"))
    verify_net_in_out("network_def", device="cpu", **infer)
    assert create_workflow(workflow_type="infer", **infer).check_properties() == []
    assert create_workflow(workflow_type="train", **train).check_properties() == []
    run(dataset_dir=str(study[0]), output_dir=str(tmp_path / "out"), mpp=0.5, **infer)
    ours = {row["bag"]: row["CLAM"] for row in rows(tmp_path / "out/predictions.csv")}
    assert all(ours[row["bag"]] == row["CLAM"] for row in rows(root / "test/predictions.csv")[:12])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("0.png,a,x 1.png,b,x 2.png,c,y", "give exactly two"),
        ("0.png,a,x 1.png,b,x 2.png,a,y", "set --positive"),
        ("0.png,0,x 1.png,1,y 2.png,1,z", "x, y, z"),
        ("0.png,0,x 1.png,,x 2.png,1,y", "1.png has no label"),
        ("0.png,0,x 1.png,1,x 2.png,1,y", "left for the train split"),
        ("0.png,0,x,a 1.png,1,x,b 2.png,0,x,c 3.png,1,x,d 5.png,0,y,A 4.png,1,y,e", "shares a patient or an image"),
        ("0.png,0,x gone.png,1,x", "does not exist"),
        ("0.png,0,x 1.png,1,x 2.png,0,x 3.png,1,x 0.png,0,y 4.png,1,y", "shares a patient or an image"),
    ],
)
def test_a_manifest_that_cannot_give_a_fair_test_is_refused(lines, message, study):
    (study[0] / "bad.csv").write_text("\n".join(["image,label,centre,patient", *lines.split()]))
    with pytest.raises(StainsegError, match=message):
        CentreSplit(study[0] / "bad.csv")


@settings(max_examples=15)
@given(st.integers(1, 20), st.integers(0, 99))
def test_the_order_of_patches_does_not_matter(count, seed):
    torch.manual_seed(seed)
    network, bag = MilModels([*DEFAULT_MODELS, "DHMIL"]).eval(), torch.randn(1, count, 513)
    bag[..., -1] = torch.randint(4, (count,))
    assert torch.allclose(network(bag), network(bag[:, torch.randperm(count)]), atol=1e-5)


def test_dhmil_weighs_regions_and_not_their_numbers_of_patches():
    torch.manual_seed(0)
    network, bag = MilModels(["DHMIL"]).eval(), torch.randn(1, 2, 513)
    bag[..., -1] = torch.tensor([0, 5])
    assert network(bag[:, [0, 0, 0, 1]]).item() == pytest.approx(network(bag).item(), abs=1e-6)
    assert network(bag[:, [0]]).item() != pytest.approx(network(bag).item(), abs=1e-4)


def test_regions_are_squares_of_patches_or_runs_of_single_ones(tmp_path):
    Image.fromarray(synthetic_tissue(128, 256)[0]).save(tmp_path / "slide.png")
    regions = regions_of(Source(tmp_path / "slide.png", mpp=0.5), 0.5, 32, 100)
    assert np.bincount(regions).tolist() == [16, 16]
    single = regions_of(Source(tmp_path / "slide.png", mpp=0.5), 0.5, 256, 100)
    assert joined_regions([regions, *[single] * 5])[32:].tolist() == [2, 2, 2, 2, 3]


def test_batching_across_parts_and_sharing_the_trunk_change_no_feature():
    first = Extractor("imagenet", ResNet18Features())
    second = Extractor("multi_level", copy.deepcopy(first.backbone))
    second.backbone.resnet.layer3[0].conv1.weight.data *= -1
    random = np.random.default_rng(0)
    groups = [list(random.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)) for count in (2, 0, 1)]
    found = embed([first, second], groups)
    assert [[len(features) for features in part] for part in found] == [[2, 2], [0, 0], [1, 1]]
    alone = torch.from_numpy(groups[2][0]).permute(2, 0, 1)[None] / 255
    for extractor, features in zip((first, second), found[2], strict=True):
        assert features == pytest.approx(extractor(alone).numpy(), rel=0.05, abs=0.05)


def test_the_three_further_models_tune_their_extractors_and_classify(study, tmp_path):
    folder, root = study[0], tmp_path / "run"
    (tmp_path / "few.yaml").write_text(
        (folder / "small.yaml").read_text()[:-1] + ", tuning_steps: 1, tuning_rounds: 1}"
    )
    lines = [f"{folder}/{n}.png,{n % 2},{'test' * (n >= 14)}" for n in range(20)]
    (tmp_path / "slides.csv").write_text("\n".join(["image,label,split", *lines]))
    options = {
        "manifest": tmp_path / "slides.csv",
        "output": root,
        "config": tmp_path / "few.yaml",
        "normalizers": "none",
    }
    assert (
        main(["train", "mil", *(f"--{k}={v}" for k, v in options.items()), "--mpp=0.5", "--models=imil,DHMIL,tsml-mil"])
        == 0
    )
    scores = {row["model"]: float(row["auc"]) for row in rows(root / "test/scores.csv")}
    assert list(scores) == ["DHMIL", "TSML-MIL", "IMIL"]
    assert min(scores.values()) > 0.85
    start, tuned = load_file(folder / "resnet.safetensors"), torch.load(root / "models/extractor_iterated.pt")
    unchanged = [
        torch.equal(start[name], tuned[f"backbone.resnet.{name}"]) for name in ("conv1.weight", "layer4.1.conv2.weight")
    ]
    assert unchanged == [True, False]

    files = {"meta_file": str(root / "configs/metadata.json"), "config_file": str(root / "configs/inference.yaml")}
    verify_net_in_out("network_def", device="cpu", bundle_root=str(root), **files)
    run(dataset_dir=str(folder / "19.png"), output_dir=str(tmp_path / "out"), mpp=0.5, bundle_root=str(root), **files)
    assert rows(tmp_path / "out/predictions.csv")[0]["IMIL"] == rows(root / "test/predictions.csv")[-1]["IMIL"]


@given(st.integers(0, 999))
def test_scores_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    labels, probabilities, weights = np.arange(30) % 3 == 0, random.integers(0, 9, 30) / 8, random.integers(1, 4, 30)
    expected = {"auc": metrics.roc_auc_score(labels, probabilities, sample_weight=weights)} | {
        name: getattr(metrics, f"{name}_score")(labels, probabilities >= 0.5, sample_weight=weights)
        for name in ("accuracy", "precision", "recall", "f1")
    }
    assert {k: v[0] for k, v in weighted_scores(labels, probabilities, weights[None]).items()} == pytest.approx(
        expected
    )


def test_the_paired_test_finds_a_real_gap_and_few_false_ones():
    random, labels = np.random.default_rng(0), np.arange(60) % 2 == 0
    bootstrap = PatientBootstrap(labels, [str(number) for number in range(60)])

    def classifier(skill):
        return skill * labels + random.normal(size=60)

    assert bootstrap.p_value(classifier(4), classifier(0.2)) < 0.01
    assert sum(bootstrap.p_value(classifier(1), 5 * classifier(1) + 3) < 0.05 for _ in range(40)) <= 5


def test_a_patients_bags_count_once_in_the_interval():
    labels, probabilities = np.arange(20) % 2 == 0, np.random.default_rng(0).random(20)
    once = PatientBootstrap(labels, list(map(str, range(20)))).scores(probabilities)["auc"]
    repeated = PatientBootstrap(np.tile(labels, 5), list(map(str, range(20))) * 5).scores(np.tile(probabilities, 5))
    assert repeated["auc"] == pytest.approx(once)
