"""The unpaired models that the stain benchmarks compare, each trained for the same minutes."""

from pathlib import Path

from common import ROOT, stainseg

SEEDS = (0, 1, 2)
OVERLAYS = {
    "CycleGAN": "baselines/hdgan_cyclegan.yaml",
    "HDGAN": None,
    "HDGAN without pairing": "ablations/hdgan_unpaired.yaml",
    "HDGAN without gradient channels": "ablations/hdgan_no_gradients.yaml",
}


def trained(name: str, seed: int, folder: Path, **options: object) -> dict[str, Path]:
    """The bundles that go `there`, from the source to the target, and `back`."""
    output = folder / f"{name.lower().replace(' ', '_')}_{seed}"
    if not (output / "finished").exists():
        overlay = {"config": ROOT / "configs" / OVERLAYS[name]} if OVERLAYS[name] else {}
        stainseg("train", "hdgan", output=output, seed=seed, **overlay, **options)
        (output / "finished").touch()
    return {"there": output, "back": output / "reverse"}
