"""Keep the best weights of a run as a complete bundle."""

import copy
import io
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml

from stainseg_monai.core.atomic import write_bytes
from stainseg_monai.core.bundle import DEFAULT_WEIGHTS, Bundle
from stainseg_monai.networks.export import to_onnx
from stainseg_monai.networks.mil import MilModels
from stainseg_monai.networks.models import EncoderDecoders, FastNet
from stainseg_monai.networks.quantize import quantized
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.trainer import BudgetedTrainer, Validation

_OWN_LICENCE = "that of the training data"
_CROPS_FOR_RANGES = 32
_CARD = """# Model card: {name}

Intended for research on H&E images, at {mpp} µm/px. This is no approved medical device.

    {usage}

| | |
|---|---|
| Network | {network} |
| Started from | {started_from} |
| Training fields | {data} |
| Licence | {licence} |
| Weights | step {step}, the best on validation |
| Validation | {scores} |

The validation fields chose these weights, so their scores flatter them. Tissues, stains and scanners unlike the
training data are untested: check on data of your own.
"""
_CLASSIFYING = """python -m monai.bundle run --config_file THIS_FOLDER/configs/inference.yaml \\
        --bundle_root THIS_FOLDER --dataset_dir SLIDES --output_dir DIR"""


class BundleWriter:
    """`bundle` gives the configs to copy; `started_from` is the bundle whose weights the run began with.

    `settings` replace those in its metadata, such as `mpp`.
    """

    def __init__(
        self,
        bundle: Bundle,
        output_dir: str | Path,
        network: EncoderDecoders | MilModels,
        reference: Reference,
        architecture: Mapping[str, Any],
        started_from: Bundle | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._settings = settings or {}
        self._source, self._root, self._reference = bundle, Path(output_dir), reference
        self._network, self._architecture, self._started_from = network, dict(architecture), started_from

    def attach(self, trainer: BudgetedTrainer) -> None:
        trainer.add_event_handler(Validation.IMPROVED, self._write)

    def _write(self, trainer: BudgetedTrainer) -> None:
        weights = io.BytesIO()
        torch.save({name: value.cpu().contiguous() for name, value in self._network.state_dict().items()}, weights)
        write_bytes(self._root / "models" / DEFAULT_WEIGHTS, weights.getvalue())
        self._copy_configs()
        self._describe(trainer)
        if isinstance(self._network, EncoderDecoders):
            self._export(Bundle(self._root), trainer)

    def _export(self, written: Bundle, trainer: BudgetedTrainer) -> None:
        write_bytes(written.onnx, to_onnx(self._network))
        if isinstance(self._network, FastNet):
            crops = trainer.loader.datasets["labelled"]
            images = torch.stack([torch.as_tensor(crops[index]["image"]) for index in range(_CROPS_FOR_RANGES)])
            write_bytes(written.int8_onnx, to_onnx(quantized(self._network, images)))
        for stale in set(written.onnx.parent.glob("*.onnx")) - {written.onnx, written.int8_onnx}:
            stale.unlink()

    def _copy_configs(self) -> None:
        for file in (self._source.root / "configs").iterdir():
            content = file.read_bytes()
            config = yaml.safe_load(content) if file.suffix == ".yaml" else {}
            if config.get("architecture", self._architecture) != self._architecture:
                content = yaml.safe_dump({**config, "architecture": self._architecture}, sort_keys=False).encode()
            if file == self._source.reference_file:
                content = self._reference.to_json()
            if file.name != "metadata.json":
                write_bytes(self._root / "configs" / file.name, content)

    def _describe(self, trainer: BudgetedTrainer) -> None:
        fields = Counter(
            item.get("set", "unlabelled patches") for item in next(iter(trainer.loader.datasets.values())).data
        )
        origin = self._started_from.provenance if self._started_from else None
        provenance = {
            "name": self._root.resolve().name,
            "licence": _OWN_LICENCE
            + (f", and {origin['licence']}" if origin else "").removeprefix(f", and {_OWN_LICENCE}"),
            "data": ", ".join(f"{count} of {name}" for name, count in fields.items()),
            "started_from": origin["name"] if origin else "no weights that saw nuclei labels",
        }
        scores = {name: round(value, 4) for name, value in trainer.best.items() if name != "step"}
        metadata = copy.deepcopy(self._source.metadata)
        metadata.update(data_source=provenance["data"], eval_metrics={f"validation_{k}": v for k, v in scores.items()})
        metadata["stainseg"].update(weights={DEFAULT_WEIGHTS: provenance}, **self._settings)
        if isinstance(self._network, EncoderDecoders):
            metadata["stainseg"]["window_px"] = self._network.window_px
            option = "model" if "nuclei" in self._network.decoders else "normalizer"
            usage, mpp = f"stainseg run SLIDE --output DIR --{option} THIS_FOLDER", metadata["stainseg"]["mpp"]
        else:
            usage, mpp = _CLASSIFYING, metadata["stainseg"]["patches"]["mpp"]
        channels = self._network.channel_names
        output = metadata["network_data_format"]["outputs"]["pred"]
        output.update(num_channels=len(channels), channel_def={str(index): name for index, name in enumerate(channels)})
        write_bytes(self._root / "configs" / "metadata.json", json.dumps(metadata, indent=2).encode())
        card = _CARD.format(
            **provenance,
            usage=usage,
            mpp=mpp,
            network=json.dumps(self._architecture),
            step=trainer.best["step"],
            scores=", ".join(f"{name} {value:.3f}" for name, value in scores.items()),
        )
        write_bytes(self._root / "docs" / "README.md", card.encode())
