import json

import numpy as np
import pytest
import torch
from monai.transforms import Compose
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.training import CropDataset, FieldDataset, LabelledFields
from stainseg_monai.training.launch import train_bundle
from stainseg_monai.transforms import RandChromatind, RandFieldCropd, RandStain
from tests.training.interference import AtStep, checkpoint, power_cut

SMALL = {"mpp": 0.5, "crop_size": 48, "batch_size": 4, "architecture": {"name": "FastNet", "widths": [24, 24, 32]}}


def train(labelled, output, interference=None, **settings):
    extra = interference.settings if interference else {}
    return train_bundle("stainseg_fast", dataset_dir=labelled, output_dir=output, **SMALL, **settings, **extra)


def test_training_learns_and_leaves_a_usable_bundle(labelled, tissue, tmp_path):
    train(labelled, tmp_path, epochs=2, steps_per_epoch=75, learning_rate=0.01)
    assert segmentation_scores(Analyzer(tmp_path)(tissue[0], 0.25).labels, tissue[1])["aji"] > 0.6
    assert "3 of labelled" in (tmp_path / "docs/README.md").read_text()
    assert set(tmp_path.glob("models/*.onnx")) == {Bundle(tmp_path).onnx, Bundle(tmp_path).int8_onnx}
    tags = EventAccumulator(str(tmp_path / "training/tensorboard")).Reload().Tags()
    assert {"loss/dice", "loss/offset", "validation/aji"} <= set(tags["scalars"])
    assert tags["images"]


def test_a_resumed_run_equals_an_uninterrupted_one(labelled, tmp_path, caplog):
    train(labelled, tmp_path / "whole", epochs=3, steps_per_epoch=4)
    with pytest.raises(KeyboardInterrupt):
        train(labelled, tmp_path / "cut", AtStep(7, power_cut), epochs=3, steps_per_epoch=4)
    assert checkpoint(tmp_path / "cut")["iteration"] == 4
    train(labelled, tmp_path / "cut", epochs=3, steps_per_epoch=4)
    torch.testing.assert_close(*(checkpoint(tmp_path / name)["networks"] for name in ("whole", "cut")), rtol=0, atol=0)

    train(labelled, tmp_path / "cut", epochs=3, steps_per_epoch=4)
    assert "no steps remain" in caplog.text
    with pytest.raises(StainsegError, match="other data or settings"):
        train(labelled, tmp_path / "cut", seed=1)


def test_a_nan_stops_the_run_and_keeps_the_last_checkpoint(labelled, tmp_path):
    def poison(trainer):
        next(trainer.network.parameters()).data.fill_(torch.nan)

    with pytest.raises(StainsegError, match="not finite at step 6"):
        train(labelled, tmp_path, AtStep(6, poison), epochs=3, steps_per_epoch=4)
    assert checkpoint(tmp_path)["iteration"] == 4
    assert all(tensor.isfinite().all() for tensor in checkpoint(tmp_path)["networks"]["network"].values())


def test_minutes_end_the_run_and_fine_tuning_never_loses(labelled, tmp_path):
    words = ["--labelled", str(labelled), "--output", str(tmp_path), "--mpp", "0.5", "--minutes", "0.05"]
    assert main(["train", "fast", *words, "--init", "fast"]) == 0
    assert checkpoint(tmp_path)["progress"] == 1
    assert checkpoint(tmp_path)["iteration"] < 1000
    assert json.loads((tmp_path / "configs/metadata.json").read_text())["eval_metrics"]["validation_aji"] > 0.65


def test_a_folder_in_use_is_not_overwritten(labelled, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(StainsegError, match="name a new folder"):
        train(labelled, tmp_path)


def test_patients_never_straddle_a_split_and_test_rows_stay_out(tmp_path):
    rows = [f"{number}.png,{number}.tif,p{number // 2},{'test' if number >= 40 else ''}" for number in range(44)]
    (tmp_path / "index.csv").write_text("\n".join(["image,label,patient,split", *rows]))
    fields = LabelledFields(tmp_path, validation=0.2)
    train, validation, test = (
        {int(item["image"].split("/")[-1][:-4]) // 2 for item in split}
        for split in (fields.train, fields.validation, fields.test)
    )
    assert (len(train), len(validation), test) == (16, 4, {20, 21})
    assert train | validation == set(range(20))


def test_few_patients_validate_on_strips_that_training_never_sees(labelled):
    fields = LabelledFields(labelled)
    left, right = (FieldDataset(items, dict, mpp=0.5)[0]["image"] for items in (fields.train, fields.validation))
    assert left.shape[1] + right.shape[1] == 200
    assert (right[..., 0] < 150).sum() / (left[..., 0] < 150).sum() == pytest.approx(1 / 4, abs=0.08)


def test_crops_keep_labels_on_their_nuclei(labelled):
    crops = CropDataset(LabelledFields(labelled).train, Compose([RandFieldCropd(64, 0.5)]), mpp=0.5)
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
