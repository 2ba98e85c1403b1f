import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stainseg_monai import StainsegError
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.networks import AttCycle, FastNet, TransCycle
from stainseg_monai.networks.loading import load_network, read_weights
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.training.launch import read_overlay, train_bundle, training_config
from stainseg_monai.training.starting import take_weights
from tests.training.helpers import (
    CONFIGS,
    ONE_STEP,
    assert_same_networks,
    at_step,
    checkpoint,
    power_cut,
    train_fast,
)

pytestmark = pytest.mark.usefixtures("no_exports")
TINY = {"mpp": 0.5, "crop_size": 32, "batch_sizes": {"labelled": 1, "source": 2, "target": 2}}
NARROW = {"architecture::widths": [8, 8, 8]}


def train(model, labelled, output, **settings):
    if model == "fast":
        return train_fast(labelled, output, **settings)
    return train_bundle(f"stainseg_{model}", **{"dataset_dir": labelled, "output_dir": output, **TINY, **settings})


@pytest.mark.parametrize("kind", [AttCycle, TransCycle])
def test_a_generator_starts_as_the_identity_with_the_nuclei_it_was_given(kind):
    image, fast = torch.rand(2, 3, 48, 144), Bundle.find("fast")
    output = take_weights(kind(fast.architecture["widths"], types=fast.spec.types), fast).eval()(image)
    assert torch.equal(output[:, -3:], image)
    assert torch.allclose(output[:, :-3], load_network(fast)(image), atol=1e-4)


def test_each_kind_of_network_takes_the_widths_of_its_start(labelled, tmp_path):
    train_fast(labelled, tmp_path, **ONE_STEP)
    for model in ("teacher", "student"):
        parser = training_config(f"stainseg_{model}", init=tmp_path, output_dir=tmp_path / model)
        assert parser.get_parsed_content("start").architecture(parser["architecture"])["widths"] == [8, 8, 8]


def test_weights_of_another_size_are_refused():
    with pytest.raises(StainsegError, match="not this network's"):
        take_weights(FastNet([24, 24, 24]), Bundle.find("fast"))


def test_the_teacher_learns_the_reference_stain(labelled, tmp_path):
    reference, _ = synthetic_tissue(200, 200, stains=np.array([[0.72, 0.64, 0.25], [0.1, 0.75, 0.62]]))
    Image.fromarray(reference).save(tmp_path / "reference.png")
    architecture = {"name": "AttCycle", "widths": [24, 24, 24]}
    settings = {
        "reference": tmp_path / "reference.png",
        "architecture": architecture,
        "epochs": 1,
        "steps_per_epoch": 100,
    }
    trainer = train("teacher", labelled, tmp_path / "run", **settings)

    events = EventAccumulator(str(tmp_path / "run/training/tensorboard")).Reload()
    gaps = [point.value for point in events.Scalars("validation/colour_gap")]
    assert min(gaps) < 0.6 * gaps[0]
    losses = ("adversarial_to_target", "cycle_source", "bce_source", "bce_target", "discriminator_target")
    assert {f"loss/{name}" for name in losses} <= set(events.Tags()["scalars"])
    assert "validation/restained" in events.Tags()["images"]
    assert "distance to the reference stain went from" in trainer.verdict.grounds


def test_a_misspelt_loss_weight_is_refused(labelled, tmp_path):
    with pytest.raises(StainsegError, match=r"loss_weights names .*cycel"):
        train("teacher", labelled, tmp_path, **{"loss_weights::cycel": 1})


def test_a_resumed_run_equals_an_uninterrupted_one(labelled, tmp_path):
    model, steps = "student", {"epochs": 2, "steps_per_epoch": 2, "init": "student"}
    train(model, labelled, tmp_path / "whole", **steps)
    with pytest.raises(KeyboardInterrupt):
        train(model, labelled, tmp_path / "cut", **steps, **at_step(4, power_cut))
    train(model, labelled, tmp_path / "cut", **steps)
    assert_same_networks(tmp_path / "whole", tmp_path / "cut")


def test_the_cycle_and_the_restoring_loss_come_only_in_their_steps(labelled, tmp_path):
    settings = {"dataset_dir": labelled, "output_dir": tmp_path, "cycle_every": 4, "restore_every": 2}
    trainer = training_config("stainseg_teacher", **TINY, **NARROW, **settings).get_parsed_content("train::trainer")
    batch, losses = next(iter(trainer.loader)), []
    for trainer.state.iteration in range(1, 6):
        losses.append(trainer._iteration(trainer, batch))
    assert ["cycle_source" in names for names in losses] == [True, False, False, False, True]
    assert ["restore" in names for names in losses] == [True, False, True, False, True]
    assert all("bce_source" in names for names in losses)


def test_infinite_retention_freezes_what_was_inherited_and_trains_the_rest(labelled, tmp_path):
    settings = {"init": "fast", "retention": float("inf"), "keep_last": True, "epochs": 1, "steps_per_epoch": 2}
    train("teacher", labelled, tmp_path, **settings)
    before, after = (read_weights(bundle.weights) for bundle in (Bundle.find("fast"), Bundle(tmp_path)))
    assert all(torch.equal(tensor, after[name]) for name, tensor in before.items())
    assert after["decoders.stain.head.weight"].any()
    assert after["decoders.nuclei.ascent.levels.0.join.score.weight"].any()


def test_a_stain_decoder_may_come_from_another_generator(tmp_path):
    parser = training_config("stainseg_student", init="student", output_dir=tmp_path)
    start, name = parser.get_parsed_content("start"), "decoders.stain.head.weight"
    taken = start.network(parser["architecture"], "teacher").state_dict()[name]
    assert torch.equal(taken, read_weights(Bundle.find("teacher").weights)[name])
    with pytest.raises(StainsegError, match="has no stain decoder"):
        start.network(parser["architecture"], "fast")


@pytest.mark.parametrize(("gain", "verb"), [(2.0, "inverts"), (0.8, "erases")])
def test_validation_rejects_a_generator_that_harms_nuclei(gain, verb, labelled, tmp_path, caplog):
    def harm(trainer):
        trainer.to_target.decoders["stain"].head.bias.data[:] = torch.tensor([gain] * 3 + [-0.35 * gain] * 3)
        trainer.best["score"] = -1.0  # any accepted weights would now be kept

    train("teacher", labelled, tmp_path, **ONE_STEP, **NARROW, **at_step(1, harm))
    assert f"rejected: it {verb} nuclei" in caplog.text
    assert not load_network(Bundle(tmp_path)).decoders["stain"].head.bias.any()


@pytest.mark.parametrize(
    ("model", "overlay"),
    [
        *(
            ("teacher", name)
            for name in ("ablations/mcycle", "ablations/sccycle", "ablations/2sgan", "baselines/cyclegan")
        ),
        *(("fast", f"baselines/{name}") for name in ("unet", "attention_unet", "transunet")),
    ],
)
def test_each_overlay_trains_into_a_bundle_that_loads(model, overlay, labelled, tmp_path):
    trainer = train(model, labelled, tmp_path, **ONE_STEP, **read_overlay(CONFIGS / f"{overlay}.yaml"), **NARROW)
    assert (
        Bundle(tmp_path).channels
        == load_network(Bundle(tmp_path)).channel_names
        == trainer.validator.network.channel_names
    )
    assert Bundle(tmp_path).spec.restains == (model == "teacher")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_processes_share_one_run(labelled, tmp_path):
    root = Bundle.find("teacher").root
    settings = {"bundle_root": root, "dataset_dir": labelled, "output_dir": tmp_path, "epochs": 1, "steps_per_epoch": 3}
    save = f"$torch.save(@network.state_dict(), '{tmp_path}/rank%d.pt' % @train::trainer.state.rank)"
    flags = {**settings, **TINY, "device_name": "cpu", "finalize": [save, "$leave_processes()"]}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={free_port()}"]
    torchrun += ["--master_addr=127.0.0.1"]
    command = ["-m", "monai.bundle", "run", "--config_file", root / "configs/train.yaml"]
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [*torchrun, *command, *(f"--{k}={v}" for k, v in flags.items())], check=True, env=loopback, timeout=280
    )

    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert checkpoint(tmp_path)["iteration"] == 3
    assert first["decoders.stain.head.weight"].any()
    assert all(torch.equal(first[name], second[name]) for name in first if name.endswith(("weight", "bias")))
    assert not torch.equal(*(state["encoder.levels.0.0.1.running_mean"] for state in (first, second)))  # other crops


@pytest.mark.parametrize("model", ["teacher", "student"])
def test_a_step_runs_at_the_papers_size(model, labelled, tmp_path):
    settings = {**read_overlay(CONFIGS / f"{model}_paper.yaml"), "imagenet": None, "num_workers": 0, "mpp": 0.5}
    settings["batch_sizes"] = {"labelled": 0, "source": 1, "target": 1}
    settings["crop_size"] = 64  # the networks' sizes are under test, and not the crops'
    parser = training_config(f"stainseg_{model}", dataset_dir=labelled, output_dir=tmp_path, **settings)
    trainer = parser.get_parsed_content("train::trainer")
    before = [parameter.detach().clone() for parameter in list(trainer.to_target.parameters())[:3]]
    assert np.isfinite(list(trainer._iteration(trainer, next(iter(trainer.loader))).values())).all()
    assert not any(map(torch.equal, before, trainer.to_target.parameters()))
    millions = sum(parameter.numel() for parameter in trainer.to_target.parameters()) / 1e6
    assert model == "teacher" or millions == pytest.approx(116, abs=2)


@pytest.mark.skipif(not os.environ.get("STAINSEG_DOWNLOADS"), reason="downloads 450 MB; set STAINSEG_DOWNLOADS=1")
def test_the_papers_student_loads_imagenet_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    overlay = read_overlay(CONFIGS / "student_paper.yaml")
    student = training_config("stainseg_student", **overlay).get_parsed_content("network")
    resnet, vit = (load_file(hf_hub_download(name, "model.safetensors")) for name in overlay["imagenet"].values())
    assert torch.equal(student.encoder.resnet.layer4[2].conv3.weight.cpu(), resnet["layer4.2.conv3.weight"])
    assert torch.equal(
        student.bottleneck.layers[11].contract.weight.cpu(), vit["vit.encoder.layer.11.output.dense.weight"]
    )
    assert torch.equal(student.bottleneck.positions[0, :, 1, 2].cpu(), vit["vit.embeddings.position_embeddings"][0, 17])
