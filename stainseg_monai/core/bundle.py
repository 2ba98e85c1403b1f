"""A bundle's folder, read without importing MONAI or PyTorch."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.model_spec import ModelSpec

logger = logging.getLogger(__name__)

BUNDLE_FORMAT = 2
COLOURS = ["red", "green", "blue"]
DEFAULT_WEIGHTS = "model.pt"
SHIPPED = {
    "fast": ("stainseg_fast", DEFAULT_WEIGHTS),
    "fast-lean": ("stainseg_fast", "fast_lean.pt"),
    "fast-research": ("stainseg_fast", "research.pt"),
    "teacher": ("stainseg_teacher", DEFAULT_WEIGHTS),
    "student": ("stainseg_student", DEFAULT_WEIGHTS),
    "hdgan": ("stain_hdgan", DEFAULT_WEIGHTS),
}
_SHIPPED_PREFIX = "shipped:"
DEFAULT_MODEL = f"{_SHIPPED_PREFIX}fast"  # a default must not depend on the working folder


def shipped_bundles() -> Path:
    """The wheel carries the bundles inside the package; a checkout has them beside it."""
    package = Path(__file__).parents[1]
    return package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"


def is_shipped(model: str | Path) -> bool:
    """Whether `model` names a shipped model, and no bundle of the user's in the working folder."""
    is_named = isinstance(model, str) and model.removeprefix(_SHIPPED_PREFIX) in SHIPPED
    return is_named and not (Path(model) / "configs" / "metadata.json").is_file()


def with_channels(metadata: Mapping[str, Any], channels: Sequence[str]) -> dict[str, Any]:
    """`metadata` for a network whose output has these channels."""
    formats = metadata["network_data_format"]
    names = {str(index): name for index, name in enumerate(channels)}
    output = {**formats["outputs"]["pred"], "num_channels": len(names), "channel_def": names}
    return {**metadata, "network_data_format": {**formats, "outputs": {"pred": output}}}


def for_weights(metadata: Mapping[str, Any], weights: str) -> dict[str, Any]:
    """`metadata` as it holds for one weights file, whose entry may have `settings` and `channels` of its own."""
    entry = metadata["stainseg"].get("weights", {}).get(weights, {})
    own = entry.get("settings", {})
    settings = {key: value for key, value in {**metadata["stainseg"], **own}.items() if value is not None}
    metadata = {**metadata, "stainseg": settings}
    return with_channels(metadata, entry["channels"]) if "channels" in entry else metadata


class Bundle:
    """One set of weights, with the configs and metadata that go with it. Every format opens as it is.

    Args:
        root: the bundle's folder.
        weights: the name of a file in its `models/`.
    """

    def __init__(self, root: str | Path, weights: str = DEFAULT_WEIGHTS) -> None:
        self.root = Path(root)
        self.weights = self.root / "models" / weights
        try:
            self.metadata = for_weights(json.loads((self.root / "configs" / "metadata.json").read_bytes()), weights)
            self.settings: dict[str, Any] = self.metadata["stainseg"]
            self.format: int = self.settings["format"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StainsegError(
                f"{root}: not a stainseg bundle, as configs/metadata.json is missing or not ours; "
                f"name {', '.join(SHIPPED)} or a folder that `stainseg train` wrote"
            ) from error
        if self.format > BUNDLE_FORMAT:
            raise StainsegError(f"{root}: written by a newer stainseg; install that version to use it")

    def __getstate__(self) -> dict[str, Any]:
        """Another process has another working folder."""
        return {**vars(self), "root": self.root.absolute(), "weights": self.weights.absolute()}

    @classmethod
    def find(cls, model: "str | Path | Bundle") -> "Bundle":
        """A bundle's folder, or a shipped model by name.

        The user's own bundle wins over a shipped model of its name. `shipped:NAME` is always the shipped model.
        """
        if isinstance(model, Bundle):
            return model
        if not is_shipped(model):
            if model in SHIPPED:
                logger.warning("Using your own ./%s; write shipped:%s for the model that stainseg ships", model, model)
            return cls(model)
        return cls.shipped(str(model).removeprefix(_SHIPPED_PREFIX))

    @classmethod
    def shipped(cls, name: str) -> "Bundle":
        folder, weights = SHIPPED[name]
        return cls(shipped_bundles() / folder, weights)

    @cached_property
    def architecture(self) -> dict[str, Any]:
        """The network's class `name` and its arguments. Format 1 has them in its inference config."""
        if "architecture" in self.settings:
            return self.settings["architecture"]
        import yaml

        config = self.root / "configs" / "inference.yaml"
        try:
            return dict(yaml.safe_load(config.read_bytes())["architecture"])
        except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise StainsegError(f"{config}: states no usable `architecture`; copy the bundle again") from error

    @cached_property
    def checksum(self) -> str:
        if not self.weights.is_file():
            raise StainsegError(f"{self.weights}: the weights are missing; train the bundle or copy it again")
        with self.weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def onnx(self) -> Path:
        """Named after the checksum, so that an export never outlives its weights."""
        return self.weights.with_suffix(f".{self.checksum[:16]}.onnx")

    @property
    def int8_onnx(self) -> Path:
        """Only the fast network has one."""
        return self.onnx.with_suffix(".int8.onnx")

    @property
    def provenance(self) -> dict[str, Any]:
        """The name, licence and training data of these weights."""
        return self.settings["weights"].get(self.weights.name, {"name": self.weights.stem, "licence": "not stated"})

    @cached_property
    def spec(self) -> ModelSpec:
        """The facts of a model that works on pixels, which a slide classifier does not."""
        return ModelSpec.from_metadata(self.metadata, self.architecture)

    @property
    def facts(self) -> dict[str, Any]:
        """`spec` as plain data, for configs."""
        return asdict(self.spec)

    @property
    def channels(self) -> list[str]:
        return list(self.metadata["network_data_format"]["outputs"]["pred"]["channel_def"].values())

    @property
    def restains(self) -> bool:
        return set(COLOURS) <= set(self.channels)

    def with_nuclei(self) -> "Bundle":
        """This bundle, if its network finds nuclei."""
        if "nucleus" not in self.channels:
            remedy = (
                "only restains; name it as --normalizer" if self.restains else "finds no nuclei; name one that does"
            )
            raise StainsegError(f"{self.root}: this model {remedy}")
        return self

    @property
    def reference_file(self) -> Path:
        return self.root / "configs" / "reference_stain.json"
