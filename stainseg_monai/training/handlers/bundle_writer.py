"""Keep the best weights of a run as a complete bundle."""

from collections.abc import Mapping
from typing import Any

import torch

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.networks.export import to_onnx
from stainseg_monai.networks.models import EncoderDecoders, FastNet
from stainseg_monai.networks.quantize import quantized
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.run_folder import RunFolder
from stainseg_monai.training.starting import StartingModel, described, inherited_provenance
from stainseg_monai.training.trained_bundle import Account, write_bundle
from stainseg_monai.training.trainer import BudgetedTrainer, RunEvents

_CROPS_FOR_RANGES = 32
_CAVEAT = "The validation data also chose these weights, so the scores flatter them."


class BundleWriter:
    """Writes the bundle anew whenever validation finds better weights.

    Args:
        bundle: gives the configs to copy.
        folder: the run's folder.
        network: the network to store.
        reference: the stain that the trained bundle normalizes to.
        architecture: the network's class `name` and its arguments.
        start: the model that the run began with, whose settings and licence carry over.
        settings: replace those in the `stainseg` section of the metadata, such as `mpp`.
        name: the model's name in reports; by default `trained-` and the start of its checksum.
        subfolder: where in `folder` the bundle goes.
        files: further files for the bundle, by their paths in it.
    """

    def __init__(
        self,
        bundle: Bundle,
        folder: RunFolder,
        network: Any,
        reference: Reference,
        architecture: Mapping[str, Any],
        start: StartingModel | None = None,
        settings: Mapping[str, Any] | None = None,
        name: str | None = None,
        subfolder: str = "",
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        self._source, self._guard, self._root, self._network = bundle, folder.guard, folder.path / subfolder, network
        settings = {**(start.settings if start else {}), **(settings or {})}
        self._metadata = described(bundle, architecture, network.channel_names, settings)
        if width := getattr(network, "input_width", None):  # a slide classifier's depends on its models
            self._metadata["network_data_format"]["inputs"]["image"]["spatial_shape"] = [width]
        self._provenance = start.provenance if start else inherited_provenance(None)
        self._files = {"configs/reference_stain.json": reference.to_json(), **(files or {})}
        self._name = None if name is None else str(name)

    def attach(self, trainer: BudgetedTrainer) -> None:
        trainer.add_event_handler(RunEvents.IMPROVED, self._write)

    def _write(self, trainer: BudgetedTrainer) -> None:
        scores = dict(trainer.best)
        weights = f"step {scores.pop('step')}" + ", the best on validation" * (not trainer.keep_last)
        data = next(iter(trainer.loader.datasets.values())).description
        caveat = "" if trainer.keep_last else _CAVEAT
        account = Account(self._provenance, data, weights, scores, trainer.verdict, caveat, self._name)
        exports = self._exports(trainer)
        write_bundle(
            self._guard, self._root, self._source, self._metadata, self._network, account, self._files, exports
        )

    def _exports(self, trainer: BudgetedTrainer) -> dict[str, bytes]:
        exports = {"onnx": to_onnx(self._network)} if isinstance(self._network, EncoderDecoders) else {}
        if isinstance(self._network, FastNet):
            crops = trainer.loader.datasets["labelled"]
            images = torch.stack([torch.as_tensor(crops[index]["image"]) for index in range(_CROPS_FOR_RANGES)])
            exports["int8.onnx"] = to_onnx(quantized(self._network, images))
        return exports
