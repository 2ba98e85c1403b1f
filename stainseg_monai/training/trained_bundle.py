"""Write a trained network as a complete bundle. No name of a file or folder of the user's goes into it."""

import hashlib
import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stainseg_monai.core.bundle import DEFAULT_WEIGHTS, Bundle
from stainseg_monai.core.bundle_files import files_like
from stainseg_monai.core.model_spec import TYPE_PREFIX
from stainseg_monai.core.ownership import Guard
from stainseg_monai.training.verdict import Verdict

_CARD = """# Model card: {name}

Intended for research on H&E images, at {mpp} µm/px. This is no approved medical device.

    {usage}

| | |
|---|---|
{rows}

**{outcome}.** {grounds}

{caveat}Tissues, stains and scanners unlike the training data are untested: check on data of your own.
"""
_CLASSIFYING = """python -m monai.bundle run --config_file THIS_FOLDER/configs/inference.yaml \\
        --bundle_root THIS_FOLDER --dataset_dir SLIDES --output_dir DIR"""


@dataclass(frozen=True)
class Account:
    """What the metadata and the model card say about a set of trained weights.

    Args:
        provenance: their `licence`, and what they were `started_from`.
        data: the training data, in counts.
        weights: which of the run's weights they are.
        scores: their validation scores.
        verdict: whether they are better.
        caveat: a sentence on how to read the scores.
        name: the model's name in reports; by default `trained-` and the start of its checksum.
    """

    provenance: Mapping[str, str]
    data: str
    weights: str
    scores: Mapping[str, float]
    verdict: Verdict
    caveat: str = ""
    name: str | None = None


def write_bundle(
    guard: Guard,
    root: Path,
    source: Bundle,
    metadata: Mapping[str, Any],
    network: nn.Module,
    account: Account,
    files: Mapping[str, bytes],
    exports: Mapping[str, bytes],
) -> None:
    """Write all files of a bundle, and delete the exports of the weights that it held before.

    Args:
        guard: every file goes through it.
        root: the bundle's folder.
        source: a bundle of the same kind, whose configs are copied.
        metadata: describes the network; `account` is added to it.
        network: gives the weights.
        account: where the weights come from, and how good they are.
        files: further files by their paths in the bundle, such as the reference stain.
        exports: the ONNX exports, by the suffixes `onnx` and `int8.onnx`.
    """
    stream = io.BytesIO()
    torch.save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, stream)
    checksum = hashlib.sha256(stream.getvalue()).hexdigest()
    provenance = {
        "name": account.name or f"trained-{checksum[:8]}",
        "licence": account.provenance["licence"],
        "data": account.data,
        "started_from": account.provenance["started_from"],
        "verdict": str(account.verdict),
    }
    metadata = {
        **metadata,
        "data_source": account.data,
        "eval_metrics": {f"validation_{name}": round(value, 4) for name, value in account.scores.items()},
        "stainseg": {**metadata["stainseg"], "weights": {DEFAULT_WEIGHTS: provenance}},
    }
    stem = f"models/{Path(DEFAULT_WEIGHTS).stem}.{checksum[:16]}"
    everything = {
        **{f"{stem}.{suffix}": content for suffix, content in exports.items()},  # so that no weights lack theirs
        f"models/{DEFAULT_WEIGHTS}": stream.getvalue(),
        **files,
        "docs/README.md": _card(metadata, provenance, account).encode(errors="replace"),
        **files_like(source, metadata),
    }
    guard.check(*(root / path for path in everything))
    for path, content in everything.items():
        guard.write(root / path, content)
    for file in (root / "models").glob("*.onnx"):
        if f"models/{file.name}" not in everything and guard.is_unchanged(file):
            guard.remove(file)


def _card(metadata: Mapping[str, Any], provenance: Mapping[str, str], account: Account) -> str:
    settings = metadata["stainseg"]
    channels = list(metadata["network_data_format"]["outputs"]["pred"]["channel_def"].values())
    if "patches" in settings:
        usage, mpp = _CLASSIFYING, settings["patches"]["mpp"]
    else:
        option = "model" if "nucleus" in channels else "normalizer"
        usage, mpp = f"stainseg run SLIDE --output DIR --{option} THIS_FOLDER", settings["mpp"]
    rows = {
        "Network": json.dumps({key: value for key, value in settings["architecture"].items() if key != "types"}),
        "Types": ", ".join(name.removeprefix(TYPE_PREFIX) for name in channels if name.startswith(TYPE_PREFIX)),
        "Started from": provenance["started_from"],
        "Training data": account.data,
        "Licence": provenance["licence"],
        "Weights": account.weights,
        "Validation": ", ".join(f"{name} {value:.3f}" for name, value in account.scores.items()),
    }
    return _CARD.format(
        name=_as_text(provenance["name"]),
        mpp=mpp,
        usage=usage,
        rows="\n".join(f"| {name} | {_as_text(value)} |" for name, value in rows.items() if value),
        outcome=account.verdict.outcome,
        grounds=_as_text(account.verdict.grounds),
        caveat=account.caveat and f"{account.caveat} ",
    )


def _as_text(text: str) -> str:
    """Keep users' class names from acting as Markdown or HTML."""
    return re.sub(r"([\\|<*`]|\](?=\())", r"\\\1", " ".join(text.split()))
