import json
import shutil

import numpy as np
import pytest
import torch
from monai.transforms import Compose
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.model_spec import network_geometry
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.networks.loading import read_weights
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.standardization import HEMATOXYLIN_FLOOR, fit_standardization
from stainseg_monai.training import CropDataset, LabelledFields
from stainseg_monai.transforms import RandChromatind, RandFieldCropd, RandNucleid, RandPaletted, RandStain
from stainseg_monai.transforms.palette import palette_of
from tests.training.helpers import ONE_STEP, assert_stores_none_of, at_step, checkpoint, train_fast


@pytest.fixture(scope="module")
def trained(labelled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = shutil.copytree(labelled, folder / "Jane_Roe")
    settings = {"architecture": {"name": "FastNet", "widths": [24, 24, 32]}, "crop_size": 48, "batch_size": 4}
    trainer = train_fast(data, folder / "Roe_model", epochs=1, steps_per_epoch=100, learning_rate=0.01, **settings)
    return folder / "Roe_model", trainer


def test_training_learns_and_leaves_a_usable_bundle(trained, tissue):
    output, trainer = trained
    assert segmentation_scores(Analyzer(output, "none")(tissue[0], 0.25).labels, tissue[1])["aji"] > 0.6
    assert set(output.glob("models/*.onnx")) == {Bundle(output).onnx, Bundle(output).int8_onnx}
    assert "Against `fast` as shipped, on 1 held-out field" in trainer.verdict.grounds
    card = (output / "docs/README.md").read_text()
    assert "2 labelled fields" in card
    assert f"**{trainer.verdict.outcome}.**" in card
    tags = EventAccumulator(str(output / "training/tensorboard")).Reload().Tags()
    assert {"loss/dice", "loss/offset", "learning_rate/network", "validation/aji"} <= set(tags["scalars"])
    assert tags["images"]


def test_no_stored_file_names_a_folder(trained):
    assert_stores_none_of(trained[0], "Roe", trained[0].parent.name, "field0")


@pytest.mark.usefixtures("no_exports")
def test_a_deeper_network_trains_and_records_its_own_reach(labelled, tmp_path):
    architecture = {"name": "FastNet", "widths": [8] * 5}
    train_fast(labelled, tmp_path, architecture=architecture, crop_size=64, **ONE_STEP)
    stored = json.loads((tmp_path / "configs/metadata.json").read_text())["stainseg"]
    assert stored["stride_px"] == 32
    assert stored["halo_px"] == network_geometry(architecture)["halo_px"] > 300


@pytest.mark.usefixtures("no_exports")
def test_a_nan_stops_the_run_and_keeps_the_last_checkpoint(labelled, tmp_path):
    def poison(trainer):
        next(trainer.network.parameters()).data.fill_(torch.nan)

    with pytest.raises(StainsegError, match="not finite at step 3"):
        train_fast(labelled, tmp_path, epochs=2, steps_per_epoch=2, **at_step(3, poison))
    assert checkpoint(tmp_path)["iteration"] == 2
    assert all(tensor.isfinite().all() for tensor in checkpoint(tmp_path)["networks"]["network"].values())


@pytest.mark.usefixtures("no_exports")
def test_minutes_end_the_run_and_unchanged_weights_are_not_advised(labelled, tmp_path, capsys):
    (tmp_path / "still.yaml").write_text("{learning_rate: 1000, retention: 0, batch_size: 2, crop_size: 32}")
    options = {"labelled": labelled, "output": tmp_path / "out", "config": tmp_path / "still.yaml", "init": "fast"}
    assert (
        main(["train", "fast", *(f"--{k}={v}" for k, v in options.items()), "--default_mpp=0.5", "--minutes=0.001"])
        == 0
    )
    assert (checkpoint(tmp_path / "out")["progress"], checkpoint(tmp_path / "out")["iteration"]) == (1, 1)
    ours, shipped = Bundle(tmp_path / "out"), Bundle.shipped("fast")
    torch.testing.assert_close(read_weights(ours.weights), read_weights(shipped.weights))
    assert ours.spec == shipped.spec
    printed = capsys.readouterr().out
    assert printed.startswith("No better. No trained weights")
    assert "use it" not in printed.lower()


@pytest.mark.usefixtures("no_exports")
def test_retention_holds_the_weights_near_their_start(trained, labelled, tmp_path):
    def drift(retention):
        settings = {"init": trained[0], "retention": retention, "keep_last": True, "learning_rate": 0.02}
        train_fast(labelled, tmp_path / str(retention), epochs=1, steps_per_epoch=15, **settings)
        before, after = (read_weights(Bundle(root).weights) for root in (trained[0], tmp_path / str(retention)))
        return sum((before[name] - after[name]).square().sum() for name in before if name.endswith("weight")) ** 0.5

    assert 0 < drift(10) < 0.6 * drift(0)
    assert_stores_none_of(tmp_path, "Roe")


@pytest.mark.usefixtures("no_exports")
def test_a_run_keeps_its_starts_standardization_and_applies_it_once(trained, labelled, tmp_path):
    start, data = shutil.copytree(trained[0], tmp_path / "start"), shutil.copytree(labelled, tmp_path / "data")
    metadata = json.loads((start / "configs/metadata.json").read_text())
    metadata["stainseg"]["standardization"] = HEMATOXYLIN_FLOOR
    (start / "configs/metadata.json").write_text(json.dumps(metadata))
    for file in (data / "images").iterdir():
        rgb = np.array(Image.open(file))
        rgb[..., 0] = 243 * (rgb[..., 0] / 243) ** 0.4  # faded hematoxylin
        Image.fromarray(rgb).save(file)
    trainer = train_fast(data, tmp_path / "out", init=start, **ONE_STEP)
    assert Bundle(tmp_path / "out").spec.standardization == HEMATOXYLIN_FLOOR
    for dataset in (trainer.loader.datasets["labelled"], trainer.validator.dataset):
        with dataset.data[0]["source"].open() as slide:
            raw, standardize = slide.read(slide.bounds), fit_standardization(HEMATOXYLIN_FLOOR, ColourSample.of(slide))
        assert np.array_equal(dataset.fields[0]["image"], standardize(raw))
        assert not np.array_equal(raw, standardize(raw))


def test_crops_keep_labels_on_their_nuclei(labelled):
    crops = CropDataset(LabelledFields(labelled, mpp=0.5).train, Compose([RandFieldCropd(64, 0.5)]))
    for index in range(10):
        red, label = crops[index]["image"][0], crops[index]["label"][::2, ::2]
        assert ((red < 0.65) == (label > 0))[label >= 0].mean() > 0.95


def test_stain_augmentation_is_seeded_and_keeps_nuclei_dark(tissue):
    image = torch.from_numpy(tissue[0].transpose(2, 0, 1) / 255).float()
    first, again, other = (RandStain(prob=1).set_random_state(seed)(image) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert (first - other).abs().mean() > 0.01
    assert first[0][tissue[1] > 0].mean() < first[0][tissue[1] == 0].mean() - 0.1
    assert np.allclose(RandStain(prob=1, strength=0)(image), image, atol=1e-5)


def test_faded_chromatin_changes_the_nuclei_alone(tissue):
    image, label = tissue[0][:512:2, :800:2].transpose(2, 0, 1) / 255, tissue[1][:512, :800]
    change = RandChromatind(prob=1).set_random_state(0)({"image": image, "label": label})["image"] - image
    assert change[0][label[::2, ::2] > 0].mean() > 0.05
    assert np.abs(change[0][label[::2, ::2] == 0]).mean() < 0.002


def test_painted_nuclei_are_labelled_dark_and_untyped_and_others_stay_whole(tissue):
    label = tissue[1][:160, :240].astype(np.int32)
    crop = {"image": tissue[0][:160:2, :240:2].transpose(2, 0, 1) / 255, "label": label, "types": np.sign(label)}
    contrasts = []
    for seed in range(20):
        painted = RandNucleid().set_random_state(seed)(crop)
        is_new, red = painted["label"] > label.max(), painted["image"][0]
        assert is_new.any()
        assert 0 <= painted["image"].min() <= painted["image"].max() <= 1
        assert np.array_equal(painted["types"] > 0, (painted["label"] > 0) & ~is_new)
        kept = np.unique(painted["label"][painted["types"] > 0])
        assert np.array_equal(np.isin(label, kept), painted["types"] > 0)
        contrasts.append(red[painted["label"][::2, ::2] == 0].mean() - red[is_new[::2, ::2]].mean())
    assert np.median(contrasts) > 0.1
    assert RandNucleid()({**crop, "label": 0 * label})["label"].max() == 0


def test_a_crop_changes_colour_as_its_whole_image_would(tissue):
    rgb = tissue[0][:256, :256]
    wanted = palette_of((255 * (rgb / 255) ** np.array([1.2, 2.0, 1.5])).astype(np.uint8))
    lend = RandPaletted([wanted])
    whole = lend({"image": rgb})["image"]
    assert np.allclose(palette_of(whole), wanted, atol=0.005)
    assert np.array_equal(lend({"image": rgb[:20, :30], "palette": palette_of(rgb)})["image"], whole[:20, :30])
    assert np.array_equal(RandPaletted([])({"image": rgb})["image"], rgb)
