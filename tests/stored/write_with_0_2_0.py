"""Write written_by_0_2_0.tar.xz: one tiny example of each thing that release 0.2.0 stores, made from synthetic tissue.

Run it with a checkout of commit 7341d46 on PYTHONPATH. The archive holds the files as written, with two exceptions.
The folder's path is replaced by a placeholder, which the tests fill in. And the optimizers' states and the slide
classifier's weights repeat their first few values, so that they compress well.
"""

import contextlib
import io
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from ignite.engine import Events
from PIL import Image
from safetensors.torch import save_file

import stainseg_monai
from stainseg_monai.cli import main
from stainseg_monai.networks.resnet import ResNet18Features
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.training import Checkpoints

ARCHIVE = Path(__file__).resolve().with_name("written_by_0_2_0.tar.xz")
PLACEHOLDER = "{FOLDER}"
OTHER_STAIN = np.array([[0.75, 0.6, 0.2], [0.05, 0.7, 0.7]])
SHORT = {"epochs": 2, "steps_per_epoch": 2, "crop_size": 32}
GENERATOR = {**SHORT, "batch_sizes": {"labelled": 1, "source": 1, "target": 1}, "max_patches": 2}
GENERATOR |= {"discriminator": {"width": 4, "layers": 1}}
SMALL_STUDENT = {"name": "TransCycle", "widths": [4, 4, 4], "window_px": 64, "width": 8, "layers": 1, "heads": 1}
OVERLAYS = {
    "fast": {
        **SHORT,
        "epochs": 50,
        "steps_per_epoch": 5,
        "batch_size": 4,
        "architecture": {"name": "FastNet", "widths": [8, 8, 8]},
    },
    "teacher": {**GENERATOR, "architecture": {"name": "AttCycle", "widths": [4, 4, 4]}},
    "student": {**GENERATOR, "architecture": SMALL_STUDENT},
    "hdgan": {
        **SHORT,
        "batch_size": 1,
        "patch_microns": 48,
        "architecture": {"name": "ResidualUNet", "widths": [4, 4]},
        "discriminator": {"width": 4, "layers": 1, "scales": 1, "gradients": True},
    },
    "mil": {"epochs": 2, "steps_per_epoch": 2, "batch_size": 2, "patch_px": 32, "resnet": "resnet.safetensors"},
}
OVERLAYS["3sgan"] = {"teacher": OVERLAYS["teacher"], "student": None, "pseudo_labels": {"rule": "all", "limit": 2}}
OVERLAYS["3sgan"]["distilled"] = {**SHORT, "batch_size": 2, "architecture": {"name": "FastNet", "widths": [4, 4, 4]}}
LABELLED = "--labelled labelled --mpp 0.5"
TRAININGS = {
    "fast": LABELLED,
    "teacher": LABELLED,
    "student": LABELLED,
    "hdgan": "--source labelled/images --target other --mpp 0.5",
    "mil": "--manifest bags/slides.csv --normalizers reinhard --mpp 0.5",
    "3sgan": f"{LABELLED} --unlabelled other --init none",
}


def write_inputs():
    for folder in ("labelled/images", "labelled/labels", "other", "bags"):
        Path(folder).mkdir(parents=True)
    for seed in range(2):
        rgb, labels = synthetic_tissue(96, 128, seed=seed)
        Image.fromarray(rgb).save(f"labelled/images/field{seed}.jpg", quality=95)
        Image.fromarray(labels.astype(np.uint16)).save(f"labelled/labels/field{seed}.png")
        Image.fromarray(synthetic_tissue(96, 128, seed=seed + 2, stains=OTHER_STAIN)[0]).save(f"other/{seed}.jpg")
    rows = ["slide,label,centre"]
    for number in range(16):
        Image.fromarray(synthetic_tissue(32, 64, seed=number)[0]).save(f"bags/{number}.jpg")
        rows.append(f"{number}.jpg,{('normal', 'tumour')[number % 2]},{'away' if number >= 10 else 'home'}")
    Path("bags/slides.csv").write_text("\n".join(rows))
    torch.manual_seed(0)
    save_file(ResNet18Features().resnet.state_dict(), "resnet.safetensors")


def train_until_a_power_cut():
    """Each run stops as its last epoch begins; 3SGAN's does so in its last stage."""
    attach = Checkpoints.attach

    def power_cut():
        raise KeyboardInterrupt

    def interrupted(self, trainer):
        attach(self, trainer)
        if self._output_dir.parent.name != "training":
            trainer.add_event_handler(Events.EPOCH_STARTED(once=trainer.state.max_epochs), power_cut)

    Checkpoints.attach = interrupted
    commands = {}
    for kind, options in TRAININGS.items():
        Path(f"{kind}.yaml").write_text(json.dumps(OVERLAYS[kind]))
        commands[kind] = f"train {kind} --output my_{kind} --config {kind}.yaml {options}"
        with contextlib.suppress(KeyboardInterrupt):
            main(commands[kind].split())
        assert Path(f"my_{kind}/training/checkpoint.pt").is_file()
    Path("commands.json").write_text(json.dumps(commands))


def patterned(value):
    if isinstance(value, dict):
        return {key: patterned(item) for key, item in value.items()}
    if isinstance(value, torch.Tensor) and value.numel() > 61:
        return value.flatten()[torch.arange(value.numel()) % 61].reshape(value.shape)
    return value


def pack(folder):
    for file in Path().rglob("checkpoint.pt"):
        saved = torch.load(file, weights_only=True)
        torch.save({**saved, "optimizers": patterned(saved["optimizers"])}, file)
    for file in Path("my_mil").rglob("*.pt"):
        torch.save(patterned(torch.load(file, weights_only=True)), file)
    with tarfile.open(ARCHIVE, "w:xz", format=tarfile.USTAR_FORMAT) as archive:
        for file in sorted(path for path in Path().rglob("*") if path.is_file()):
            if file.name.startswith("events.") or "features" in file.parts or file.suffix == ".safetensors":
                continue
            if file.suffix in (".json", ".csv", ".html"):
                file.write_bytes(file.read_bytes().replace(folder.encode(), PLACEHOLDER.encode()))
            assert folder.encode() not in file.read_bytes(), file
            if file.suffix == ".onnx":  # an export may name the source files that it was traced from
                assert str(Path(stainseg_monai.__file__).parent).encode() not in file.read_bytes(), file
            entry = tarfile.TarInfo(file.as_posix())  # without its owner and time
            entry.size = file.stat().st_size
            archive.addfile(entry, io.BytesIO(file.read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs()
        train_until_a_power_cut()
        Path("reference.json").write_bytes(Reference.open("other").to_json())
        tile = "run labelled/images/field0.jpg --mpp 0.5 --precision f32"
        for command in (
            f"{tile} --output by_fast --model my_fast --reference reference.json --outputs labels,cube,normalized",
            f"{tile} --output by_teacher --model my_teacher --outputs normalized",
            f"{tile} --output by_student --model my_student --outputs normalized",
            f"{tile} --output by_hdgan --model my_fast --normalizer my_hdgan --outputs normalized",
            "run labelled/images --mpp 0.5 --output cohort --model my_fast --outputs labels,geojson,table,report",
            "pseudolabel other --output pseudo --mpp 0.5 --rule all",
            "styles labelled/images other --output styles",
        ):
            assert main(command.split()) == 0, command
        pack(scratch)
