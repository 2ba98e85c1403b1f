"""MoNuSeg's training split as a lab with two labelled images would have it."""

import hashlib
from pathlib import Path

from common import DATA, WORK

from stainseg_monai.io.listing import list_labelled
from stainseg_monai.io.sources import Source


def in_fixed_order(name: str) -> list[Source]:
    """A set's training images, those at 40× first, in an order that no result has a say in."""
    entries = [entry for entry in list_labelled(DATA / "nuclei" / name) if entry.split == "train"]
    return sorted(entries, key=lambda entry: (entry.mpp, hashlib.sha256(entry.image.name.encode()).digest()))


def write_lab(folder: Path, labelled: list[Source], unlabelled: list[Source]) -> tuple[Path, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    rows = [f"{entry.image},{entry.label},{entry.mpp}" for entry in labelled]
    (folder / "labelled.csv").write_text("\n".join(["image,label,mpp", *rows]))
    (folder / "unlabelled.csv").write_text("\n".join(["image,mpp", *(f"{e.image},{e.mpp}" for e in unlabelled)]))
    return folder / "labelled.csv", folder / "unlabelled.csv"


def monuseg_pair(pair: int) -> tuple[Path, Path]:
    """Manifests of labelled pair 1 or 2, and of the other 35 images without their labels."""
    entries = in_fixed_order("monuseg")
    chosen = entries[2 * pair - 2 : 2 * pair]
    return write_lab(WORK / f"pair{pair}", chosen, [entry for entry in entries if entry not in chosen])
