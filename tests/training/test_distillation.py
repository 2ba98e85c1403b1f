import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import Analyzer, StainsegError, cli
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.networks.loading import load_network
from stainseg_monai.networks.models import FastNet
from stainseg_monai.nuclei.targets import CENTRE, FOREGROUND, training_targets
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.workflows.distillation import painting, teaching, workflow
from stainseg_monai.workflows.distillation.augmentation import BatchAugmentation
from stainseg_monai.workflows.distillation.corpus import read_corpus
from stainseg_monai.workflows.distillation.crops import Crops, CropSampler, batch_targets, crowded
from stainseg_monai.workflows.distillation.imitation import Imitation
from stainseg_monai.workflows.distillation.labelling import Bank
from stainseg_monai.workflows.distillation.outlining import with_outlines
from stainseg_monai.workflows.distillation.pruning import take_channels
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
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(teaching, "_CROPS_FOR_RANGES", 2)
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


def test_pruning_keeps_the_function_of_a_network_whose_other_channels_are_dead():
    torch.manual_seed(0)
    narrow, wide, pruned = (FastNet(widths, "ab").eval() for widths in ([4, 6, 8], [6, 9, 12], [4, 6, 8]))
    live = {6: [0, 2, 3, 5], 9: [1, 2, 4, 5, 7, 8], 12: [0, 1, 3, 4, 6, 8, 10, 11]}
    for own, tensor in zip(wide.state_dict().values(), narrow.state_dict().values(), strict=True):
        if own.ndim:
            tensor.add_(torch.rand_like(tensor) / (1 if own.ndim == 1 else 50))
            places = [
                live[size] if size != small else range(size)
                for size, small in zip(own.shape, tensor.shape, strict=True)
            ]
            own.zero_()[np.ix_(*places)] = tensor
    take_channels(pruned, wide)
    image = torch.rand(1, 3, 32, 32)
    assert torch.allclose(pruned(image), narrow(image), rtol=1e-4, atol=1e-3)


def test_a_share_of_the_centres_changes_the_foreground_alone():
    network, image = FastNet([8, 8], "ab").eval().to(memory_format=torch.channels_last), torch.rand(1, 3, 16, 16)
    wanted = network(image).detach()
    wanted[:, FOREGROUND] += 0.5 * (wanted[:, CENTRE] + 2.5)
    teaching.add_centres_to_foreground(network, 0.5)
    assert torch.allclose(network(image), wanted, atol=1e-5)


def test_points_confirm_type_and_correct_a_models_outlines():
    sure, possible, types = np.zeros((3, 40, 200), np.int32)
    for number, left in enumerate(range(0, 160, 32), start=1):
        possible[10:30, left : left + 20] = number
    sure[12:28, 2:18], sure[12:28, 34:50], sure[12:28, 66:82] = 1, 2, 3
    types[20, [10, 70, 78, 105, 185]] = 2, 1, 1, 3, 1
    clicked = Sample("set", np.zeros((40, 200, 3), np.uint8), 0.5, None, types.astype(np.uint8), has_points=True)
    outlined = with_outlines(clicked, sure, possible)
    # Clicked; not clicked; clicked twice; faint and clicked; faint; beside a click that was missed; background.
    places = [15, 40, 74, 100, 135, 180, 26]
    assert outlined.ids[15, places].tolist() == [1, 2, -1, 3, -1, -1, 0]
    assert outlined.types[15, places].tolist() == [2, 0, 0, 3, 0, 0, 0]
    assert with_outlines(Sample("set", clicked.rgb, 0.5), sure, possible).ids[15, places].tolist() == [
        1,
        2,
        3,
        -1,
        -1,
        0,
        0,
    ]


def test_crowding_adds_labelled_nuclei_and_leaves_the_first_ones_whole():
    ids = torch.from_numpy(synthetic_tissue(96, 96, mpp=0.25, seed=4)[1]).long()[None]
    before = Crops((ids == 0).float()[:, None].expand(1, 3, 96, 96), ids, (ids > 0) * 2, ids < 0, torch.zeros(1))
    after = crowded(before, prob=1)
    assert torch.equal(after.ids[ids > 0], ids[ids > 0]) and len(after.ids.unique()) > len(ids.unique())
    assert torch.equal(after.image[:, 0] == 0, after.ids > 0) and torch.equal(after.types == 2, after.ids > 0)


def test_a_teachers_own_maps_cost_least_and_glass_hides_its_nuclei():
    fast, image = Bundle.shipped("fast"), torch.from_numpy(synthetic_tissue(64, 64, mpp=0.5, seed=3)[0])
    image, nowhere = image.permute(2, 0, 1)[None] / 255, torch.zeros(1, 64, 64, dtype=torch.bool)
    own, imitation = load_network(fast).eval()(image).detach(), Imitation(fast, CPU)
    same, flipped_maps = (imitation(maps, image, nowhere[None], nowhere) for maps in (own, own.flip(3).roll(1, 1)))
    assert all(0 < same[name] < flipped_maps[name] for name in same)
    assert imitation(torch.full_like(own, -20), image, ~nowhere[None], nowhere)["taught_outlines"] < 1e-6


def test_a_recipe_prunes_a_model_that_then_outlines_and_teaches(study):
    recipe = {
        "types": list(Bundle.shipped("fast").spec.types),
        "init": "fast",
        "widths": [8, 8, 8],
        "thresholds": {},
        "sets": {
            "outlined": RECIPE["sets"]["outlined"],
            "plain": {"path": "plain/0.png", "mpp": 0.25, "labelled": False, "outlined_by": "fast"},
        },
        "tuning": {"shares": {"outlined": 1, "plain": 1}, "seconds": 0.1, "crop_size": 64, "teacher": "fast"},
    }
    (study / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    narrow = Recipe.read(study / "recipe.yaml")
    *drawn, by_model = (sample.ids > 0 for sample in read_corpus(narrow, study).samples)
    assert (by_model & drawn[0]).sum() > 0.7 * (by_model | drawn[0]).sum()
    with pytest.raises(StainsegError, match="leave `widths` out"):
        workflow.distil(replace(narrow, widths=[8, 8, 200]), study, study / "refused", "cpu")
    with pytest.raises(StainsegError, match="cannot teach"):
        workflow.distil(replace(narrow, types=["one"], init=None), study, study / "refused", "cpu")
    workflow.distil(narrow, study, study / "narrow", "cpu")
    assert Bundle.find(str(study / "narrow")).architecture["widths"] == [8, 8, 8]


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
