"""A lab's own classes: learning them alone, learning them with outlines, and keeping them through further training."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.commands.training import train_types
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.networks.loading import load_network
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.training import TypeLoss
from stainseg_monai.training.data.classes import choose_types
from stainseg_monai.training.launch import train_bundle
from stainseg_monai.transforms.layout import to_channels
from tests.training.helpers import ONE_STEP, assert_stores_none_of, train_fast

NAMES = ("dark | dense", "Pale")


def two_kinds(seed):
    """Tissue in which the odd nuclei are dark, with each nucleus's centre and the index of its class."""
    rgb, labels = synthetic_tissue(160, 200, seed=seed)
    rgb = np.where((labels % 2 == 1)[..., None], rgb * 0.45, rgb).astype(np.uint8)
    ids = np.unique(labels)[1:]
    return rgb, labels, np.array(ndimage.center_of_mass(labels > 0, labels, ids))[:, ::-1], 1 - ids % 2


@pytest.fixture(scope="module")
def clicked(tmp_path_factory):
    """Three fields, with a click on two nuclei in three. `outlined.csv` gives their outlines too."""
    folder = tmp_path_factory.mktemp("Jane_Roe")
    for seed in range(3):
        rgb, labels, centres, classes = two_kinds(seed)
        Image.fromarray(rgb).save(folder / f"{seed}.png")
        Image.fromarray(labels.astype(np.uint16)).save(folder / f"{seed}_ids.png")
        clicks = [f"{x:.1f},{y:.1f},{NAMES[kind]}" for (x, y), kind in zip(centres, classes, strict=True)]
        (folder / f"{seed}.csv").write_text("\n".join(["x,y,class", *clicks[::3], *clicks[1::3]]))
    for name, columns in (
        ("index", {"points": ".csv"}),
        ("outlined", {"points": ".csv", "label": "_ids.png"}),
        ("untyped", {"label": "_ids.png"}),
    ):
        lines = [",".join(f"{seed}{end}" for end in (".png", *columns.values())) for seed in range(3)]
        (folder / f"{name}.csv").write_text("\n".join([",".join(["image", *columns]), *lines]))
    return folder


@pytest.fixture(scope="module")
def typed(clicked, tmp_path_factory):
    train_types(labelled=str(clicked), output=str(output := tmp_path_factory.mktemp("typed")), mpp="0.5")
    return output


def share_right(model):
    """Of the nuclei in an unseen field, by the type at their centres."""
    rgb, _, centres, classes = two_kinds(7)
    table = Analyzer(model, "none")(rgb, 0.5).table
    places = np.column_stack([table["x_um"], table["y_um"]]) / 0.5
    nearest = np.linalg.norm(centres[:, None] - places, axis=2).argmin(axis=1)
    return np.mean(np.array(table["type"])[nearest] == np.array(NAMES)[classes])


def test_clicks_teach_new_classes(typed, clicked):
    assert Bundle(typed).spec.types == NAMES
    assert share_right(typed) > 0.7  # a guess gets half
    assert Bundle(typed).provenance["verdict"].startswith("Better. Against always naming the commonest class")
    assert r"dark \| dense, Pale" in (typed / "docs/README.md").read_text()
    assert_stores_none_of(typed, clicked.name)


@pytest.mark.parametrize("precision", ["auto", "f32"])
def test_the_outlines_stay_exactly_the_models_own(typed, tissue, precision):
    before, after = (Analyzer(model, "none", precision=precision)(tissue[0], 0.25) for model in ("fast", typed))
    assert before.labels.max() > 20
    assert np.array_equal(before.labels, after.labels)
    assert np.array_equal(before.table["confidence"], after.table["confidence"])


@pytest.mark.parametrize(
    ("classes", "message"),
    [("Pale=", "only the class 'dark | dense'"), ("Pale=$1/0", r"starts with \$")],
)
def test_classes_that_cannot_be_learnt_are_refused(clicked, classes, message, tmp_path):
    with pytest.raises(StainsegError, match=message):
        train_types(labelled=str(clicked), output=str(tmp_path / "out"), mpp="0.5", classes=classes)
    assert not (tmp_path / "out").exists()


def test_a_class_with_too_few_clicks_is_named(clicked, tmp_path):
    data = shutil.copytree(clicked, tmp_path / "data")
    (data / "0.csv").write_text((data / "0.csv").read_text().replace("Pale", "Plae", 1))
    with pytest.raises(StainsegError, match=r"the class 'Plae' marks . of the nuclei"):
        train_types(labelled=str(data), output=str(tmp_path / "out"), mpp="0.5")


def test_clicks_alone_send_train_fast_to_train_types(clicked, tmp_path):
    with pytest.raises(StainsegError, match="train types"):
        train_fast(clicked, tmp_path, **ONE_STEP)


@pytest.mark.parametrize(
    ("classes", "start", "chosen"),
    [
        ("", "a b", "a b"),
        ("B", "a b", "a b"),
        ("x", "a b", "a b"),
        ("a x", "a b", "a x"),
        ("x", "", ""),
        ("x y", "", "x y"),
    ],
)
def test_the_types_follow_from_the_classes_and_the_start(classes, start, chosen):
    assert choose_types(classes.split(), start.split()) == chosen.split()


def test_unclassed_pixels_learn_only_from_the_start():
    maps, types = torch.randn(1, 6, 4, 4, requires_grad=True), torch.zeros(1, 4, 4)
    types[0, 0] = 2
    for term, rows in (("types", [0]), ("types_kept", [1, 2, 3])):
        (gradient,) = torch.autograd.grad(TypeLoss()(maps, types, torch.randn(1, 6, 4, 4))[term], maps)
        assert gradient[0].any(dim=0).any(dim=1).nonzero().flatten().tolist() == rows
        assert not gradient[:, :4].any()


@pytest.mark.usefixtures("no_exports")
def test_outlines_and_some_classes_are_learnt_together(clicked, tmp_path):
    architecture = {"name": "FastNet", "widths": [24, 24, 24]}
    settings = {
        "architecture": architecture,
        "batch_size": 4,
        "learning_rate": 0.01,
        "stain_strength": 0.2,
        "chromatin_prob": 0,
    }
    trainer = train_fast(clicked / "outlined.csv", tmp_path, epochs=1, steps_per_epoch=120, **settings)
    assert Bundle(tmp_path).spec.types == NAMES
    assert trainer.best["typed_right"] > 0.75
    assert "typed right" in trainer.verdict.grounds


def type_change(before, after):
    """The mean change in the types' probabilities, on nuclei."""
    rgb, labels, *_ = two_kinds(7)
    image = torch.from_numpy(to_channels(rgb[:, :192]))[None]
    with torch.no_grad():
        first, second = (
            load_network(model)(image)[0, model.spec.type_channels].softmax(0) for model in map(Bundle, (before, after))
        )
    return (first - second).abs()[:, labels[:, :192] > 0].mean()


@pytest.mark.usefixtures("no_exports")
def test_training_on_untyped_labels_keeps_the_types(typed, clicked, tmp_path):
    settings = {"init": typed, "keep_last": True, "epochs": 1, "steps_per_epoch": 20, "batch_size": 4, "crop_size": 48}
    train_fast(clicked / "untyped.csv", tmp_path / "kept", **settings)
    train_fast(clicked / "untyped.csv", tmp_path / "free", **settings, **{"type_loss::kept": 0, "retention": 0})
    assert Bundle(tmp_path / "kept").spec == Bundle(typed).spec
    assert type_change(typed, tmp_path / "kept") < 0.9 * type_change(typed, tmp_path / "free")


@pytest.mark.usefixtures("no_exports")
@pytest.mark.parametrize("model", ["teacher", "student"])
def test_a_generator_starts_from_a_typed_model_and_gives_its_types(model, typed, clicked, tmp_path):
    settings = {"init": typed, "mpp": 0.5, "crop_size": 32, "batch_sizes": {"labelled": 1, "source": 1, "target": 1}}
    trainer = train_bundle(
        f"stainseg_{model}", dataset_dir=clicked / "untyped.csv", output_dir=tmp_path, **settings, **ONE_STEP
    )
    assert "types_kept" in trainer.state.output
    assert Bundle(tmp_path).channels[4:] == [*(f"type:{name}" for name in NAMES), "red", "green", "blue"]
    assert Bundle(tmp_path).spec.standardization is None
    assert type_change(typed, tmp_path) < 0.15
