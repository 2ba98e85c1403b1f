import json

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import Analyzer, StainsegError, cli
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND, training_targets
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.workflows.distillation import painting, workflow
from stainseg_monai.workflows.distillation.augmentation import BatchAugmentation
from stainseg_monai.workflows.distillation.corpus import read_corpus
from stainseg_monai.workflows.distillation.crops import CropSampler, batch_targets
from stainseg_monai.workflows.distillation.labelling import Bank
from stainseg_monai.workflows.distillation.recipe import Recipe
from stainseg_monai.workflows.distillation.samples import Sample
from stainseg_monai.workflows.distillation.supervision import point_loss
from stainseg_monai.workflows.distillation.teaching import flipped, mix_in

CPU = torch.device("cpu")
RECIPE = {
    "types": ["round", "long"],
    "sets": {
        "outlined": {"path": "outlined.csv"},
        "clicked": {"path": "clicked.csv", "classes": {1: "round", 2: "long"}},
        "plain": {"path": "plain", "mpp": 0.25},
    },
    "labeller": {
        "shares": {"outlined": 0.5, "clicked": 0.5},
        "seconds": 0.2,
        "batch_size": 2,
        "crop_size": 64,
        "imagenet": None,
        "widths": [8, 8, 8, 8],
        "depths": [1, 1, 1, 1],
    },
    "bank": {"shares": {"plain": 1}, "habits": ["any", "outlined"], "crops": 4, "batch_size": 4, "crop_size": 32},
    "teaching": {"seconds": 0.2, "batch_size": 4},
    "tuning": {"shares": {"clicked": 1}, "seconds": 0.2, "batch_size": 2, "crop_size": 64},
    "widths": [8, 8],
    "thresholds": {"foreground": 0.4},
}


@pytest.fixture
def study(tmp_path):
    (tmp_path / "plain").mkdir()
    outlined, clicked = ["image,label,split,mpp"], ["image,points,split,mpp"]
    for seed in range(4):
        rgb, ids = synthetic_tissue(96, 128, mpp=0.25, seed=seed)
        Image.fromarray(rgb).save(tmp_path / f"plain/{seed}.png")
        Image.fromarray(ids.astype(np.uint16)).save(tmp_path / f"ids{seed}.png")
        (tmp_path / f"points{seed}.csv").write_text("x,y,type\n20,30,1\n90,60,2\n")
        split = ("train", "train", "validation", "test")[seed]
        outlined.append(f"plain/{seed}.png,ids{seed}.png,{split},0.25")
        clicked.append(f"plain/{seed}.png,points{seed}.csv,{split},0.25")
    for name, rows in (("outlined", outlined), ("clicked", clicked)):
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    return tmp_path


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_batched_targets_equal_those_of_one_crop(seed):
    ids = synthetic_tissue(96, 96, mpp=0.25, seed=seed)[1].astype(np.int64)
    ids[:, : seed % 20] = -1
    assert np.allclose(batch_targets(torch.from_numpy(ids)[None])[0], training_targets(ids), atol=1e-3)


def test_flipped_maps_are_the_targets_of_the_flipped_image():
    ids = torch.from_numpy(synthetic_tissue(48, 48, mpp=0.5, seed=1)[1]).long().expand(4, 48, 48)

    def targets(coarse):
        return batch_targets(coarse.repeat_interleave(2, 1).repeat_interleave(2, 2))[:, :4]

    batch = flipped(Bank(ids[:, None], targets(ids), ids[:, None]))
    assert len({image.numpy().tobytes() for image in batch.images}) == 4
    assert torch.allclose(batch.maps, targets(batch.images[:, 0]), atol=1e-3)


def test_crops_keep_labels_on_their_pixels_and_sets_at_their_shares():
    torch.manual_seed(0)
    ids = synthetic_tissue(200, 300, mpp=0.25, seed=2)[1].astype(np.int16)
    dark_nuclei = np.repeat(np.where(ids > 0, 0, 255).astype(np.uint8)[..., None], 3, axis=2)
    samples = [Sample("small", dark_nuclei[:64, :64], 0.5), Sample("large", dark_nuclei, 0.25, ids)]
    crops = CropSampler(samples, {"large": 0.25, "small": 0.75}, CPU)(400, 32, 0.25)
    assert crops.set_index.float().mean() == pytest.approx(0.75, abs=0.06)
    assert (crops.ids[crops.set_index == 1] == -1).all()
    known = crops.ids >= 0
    assert ((crops.image[:, 0] < 0.5) == (crops.ids > 0))[known].float().mean() > 0.99


def test_augmentation_changes_colours_but_leaves_nuclei_in_place():
    torch.manual_seed(0)
    rgb, ids = synthetic_tissue(64, 64, mpp=0.5, seed=3)
    images = BatchAugmentation(CPU, 0.5)(torch.from_numpy(rgb).permute(2, 0, 1).expand(64, 3, 64, 64) / 255)
    assert images.min() >= 0 and images.max() <= 1 and images.mean((2, 3)).std(0).min() > 0.04
    grey = images.mean(1)
    assert (grey[:, ids > 0].mean(1) < grey[:, ids == 0].mean(1)).all()


def test_painted_nuclei_are_labelled_and_red_cells_are_not():
    rgb, ids = np.full((600, 600, 3), 240, np.uint8), np.zeros((600, 600), np.int16)
    ids[200:260, 200:260] = 1
    painted = painting.with_painted_cells([Sample("set", rgb, 0.25, ids)] * 12, seed=0)
    pixels, labels = np.stack([one.rgb for one in painted]).astype(int), np.stack([one.ids for one in painted])
    is_red, is_violet = pixels[..., 0] > pixels[..., 2] + 80, (pixels[..., 0] < 90) & (labels != 1)
    assert is_red.any() and (labels[is_red] == 0).mean() > 0.99
    assert is_violet.any() and (labels[is_violet] > 1).mean() > 0.99
    assert rgb.min() == 240


def test_points_ask_for_a_nucleus_near_them_and_for_none_far_away():
    marked, everywhere = torch.zeros(1, 80, 80, dtype=torch.bool), torch.ones(1, 80, 80, dtype=torch.bool)
    marked[0, 20, 20] = True

    def loss(*places, pointed=everywhere):
        maps = torch.full((1, 4, 80, 80), -12.0)
        for y, x in places:
            maps[0, [FOREGROUND, CENTRE], y - 3 : y + 4, x - 3 : x + 4] = 12
        return point_loss(maps, marked, pointed).item()

    assert loss((24, 20)) < 1e-3 < min(loss(), loss((20, 20), (55, 55)))
    assert loss((55, 55), pointed=~everywhere) == 0


def test_a_share_of_the_starting_weights_is_mixed_back_in():
    layer = torch.nn.BatchNorm1d(1)
    mix_in(layer, {"weight": torch.tensor([5.0]), "running_mean": torch.tensor([2.0])}, 0.25)
    assert (layer.weight.item(), layer.running_mean.item(), layer.bias.item()) == (2.0, 0.5, 0.0)


def test_the_labeller_learns_from_training_rows_only(study):
    corpus = read_corpus(Recipe.read(study / "recipe.yaml"), study)
    assert {field["source"].image.stem for field in corpus.training} == {"0", "1"}
    assert {field["source"].image.stem for field in corpus.validation} == {"2"}
    clicked = [sample for sample in corpus.samples if sample.has_points]
    assert [(sample.types[30, 20], sample.types[60, 90]) for sample in clicked] == [(1, 2)] * 2


def test_a_recipe_gives_a_typed_bundle_and_resumes_after_its_labeller(study, monkeypatch, capsys):
    output = study / "trained"
    command = ["train", "distil", "--recipe", study / "recipe.yaml", "--data", study, "--output", output]
    with monkeypatch.context() as stopped, pytest.raises(ZeroDivisionError):
        stopped.setattr(workflow, "teach", lambda *_: 1 / 0)
        workflow.distil(Recipe.read(study / "recipe.yaml"), study, output, "cpu")
    monkeypatch.delattr(workflow, "train_labeller")
    assert not cli.main([*map(str, command), "--device", "cpu"])
    assert "No better" in capsys.readouterr().out
    spec = Analyzer(output, "none", device="cpu").detector.spec
    assert spec.types == ("round", "long") and spec.thresholds == {"foreground": 0.4}
    assert study.name not in json.dumps(json.loads((output / "configs/metadata.json").read_text()))

    (study / "points0.csv").write_text("x,y,type\n20,30,2\n")
    with pytest.raises(StainsegError, match="other data or settings"):
        workflow.distil(Recipe.read(study / "recipe.yaml"), study, output, "cpu")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"teaching": {"secs": 1}}, "secs"),
        ({"types": ["round"]}, "long"),
        ({"bank": {"shares": {"other": 1}}}, "other"),
    ],
)
def test_a_faulty_recipe_is_refused_by_its_cause(change, cause, tmp_path):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(RECIPE | change))
    with pytest.raises(StainsegError, match=f"recipe.yaml: not a usable recipe .*{cause}"):
        Recipe.read(tmp_path / "recipe.yaml")
