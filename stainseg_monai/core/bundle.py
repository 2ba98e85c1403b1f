"""A bundle's folder, read without importing MONAI or PyTorch."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

from stainseg_monai.core.errors import StainsegError

BUNDLE_FORMAT = 1
DEFAULT_WEIGHTS = "model.pt"
SHIPPED = {
    "fast": ("stainseg_fast", DEFAULT_WEIGHTS),
    "fast-research": ("stainseg_fast", "research.pt"),
    "teacher": ("stainseg_teacher", DEFAULT_WEIGHTS),
    "student": ("stainseg_student", DEFAULT_WEIGHTS),
    "hdgan": ("stain_hdgan", DEFAULT_WEIGHTS),
}


def shipped_bundles() -> Path:
    """The wheel carries the bundles inside the package; a checkout has them beside it."""
    package = Path(__file__).parents[1]
    return package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"


class Bundle:
    """One set of weights, with the configs and metadata that go with it."""

    def __init__(self, root: str | Path, weights: str = DEFAULT_WEIGHTS) -> None:
        self.root = Path(root)
        self.weights = self.root / "models" / weights
        metadata_file = self.root / "configs" / "metadata.json"
        try:
            self.metadata: dict[str, Any] = json.loads(metadata_file.read_text(encoding="utf-8"))
            self.settings: dict[str, Any] = self.metadata["stainseg"]
        except (OSError, ValueError, KeyError) as error:
            raise StainsegError(
                f"{root}: not a stainseg bundle, as configs/metadata.json is missing or not ours; "
                f"name {', '.join(SHIPPED)} or a folder that `stainseg train` wrote"
            ) from error
        if self.settings["format"] > BUNDLE_FORMAT:
            raise StainsegError(f"{root}: written by a newer stainseg; upgrade to use it")

    def __getstate__(self) -> dict[str, Any]:
        """Another process has another working folder."""
        return {**vars(self), "root": self.root.absolute(), "weights": self.weights.absolute()}

    @classmethod
    def find(cls, model: "str | Path | Bundle") -> "Bundle":
        """A shipped model by name, or a bundle's folder."""
        if isinstance(model, Bundle):
            return model
        if model in SHIPPED:
            folder, weights = SHIPPED[str(model)]
            return cls(shipped_bundles() / folder, weights)
        return cls(model)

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

    @property
    def channels(self) -> list[str]:
        return list(self.metadata["network_data_format"]["outputs"]["pred"]["channel_def"].values())

    @property
    def restains(self) -> bool:
        return self.channels[-3:] == ["red", "green", "blue"]

    def with_nuclei(self) -> "Bundle":
        if self.channels[0] != "nucleus":
            remedy = (
                "only restains; name it as --normalizer" if self.restains else "finds no nuclei; name one that does"
            )
            raise StainsegError(f"{self.root}: this model {remedy}")
        return self

    @property
    def reference_file(self) -> Path:
        return self.root / "configs" / "reference_stain.json"
