"""The unpaired models that the stain benchmarks compare, each trained for the same number of steps."""

from pathlib import Path

from common import ROOT

from stainseg_monai.training.launch import read_overlay, train_bundle

OVERLAYS = {
    "CycleGAN": "baselines/hdgan_cyclegan.yaml",
    "HDGAN": None,
    "HDGAN without pairing": "ablations/hdgan_unpaired.yaml",
    "HDGAN without gradient channels": "ablations/hdgan_no_gradients.yaml",
}
UNTRAINED = "HDGAN's start, untrained"
_EPOCHS = 2


def trained(name: str, steps: int, seed: int, folder: Path, **settings: object) -> dict[str, Path]:
    """The bundles that go `there`, from the source to the target, and `back`."""
    output = folder / f"{'_'.join(name.lower().replace(',', '').split())}_{steps}_{seed}"
    if name == UNTRAINED:
        settings |= {"epochs": 1, "steps_per_epoch": 1, "learning_rate": 0.0}
    else:
        settings |= {"epochs": _EPOCHS, "steps_per_epoch": steps // _EPOCHS}
        settings |= read_overlay(ROOT / "configs" / overlay) if (overlay := OVERLAYS[name]) else {}
    if not (output / "finished").exists():
        train_bundle("stain_hdgan", output_dir=output, seed=seed, **settings)
        (output / "finished").touch()
    return {"there": output, "back": output / "reverse"}
