"""The parts of an analysis that are the same for every slide."""

import copy
import hashlib
import json
from pathlib import Path
from typing import Any, Self

from stainseg_monai.analysis.detector import Detector
from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.normalizers import open_normalizer
from stainseg_monai.analysis.tiling import default_workers
from stainseg_monai.core.options import Options


class Pipeline:
    """A detector and a normalizer, with the options that chose them and the record of both that results carry."""

    def __init__(self, options: Options, detector: Detector | None = None) -> None:
        self.options, self.detector = options, detector or Detector(options)
        self.bundle, self.spec = self.detector.bundle, self.detector.spec
        self.normalizer = open_normalizer(options, self.detector)
        self.workers = options.workers or default_workers()

    def compile(self) -> None:
        """Load the networks now. Otherwise a wrong device or damaged weights show only with the first image."""
        for model in self.models:
            _ = model.runtime

    def limited_to(self, workers: int) -> Self:
        """A twin that works on so many tiles at once, with the same compiled networks."""
        twin = copy.copy(self)
        twin.workers = workers
        return twin

    @property
    def is_on_cpu(self) -> bool:
        """Whether no network runs on a GPU. Finding out loads them."""
        return all([model.runtime.description["device"] == "cpu" for model in self.models])  # noqa: C419

    @property
    def is_built_in(self) -> bool:
        """Whether it has no part of a user's own, which may keep state that a copy in another process would lose."""
        parts = (self.normalizer, *self.models)
        return all(type(part).__module__.startswith(f"{__package__}.") for part in parts)

    @property
    def models(self) -> list[Model]:
        return [self.detector, *self.normalizer.models]

    @property
    def fingerprint(self) -> str:
        """Changes with the weights, the normalizer and each option that changes results, but not with the machine."""
        parts = [self.detector.id, self.normalizer.id, self.options.recorded]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def settings(self) -> dict[str, Any]:
        """The `settings` of a summary."""
        reference = self.options.reference
        unnamed = "the model's" if reference is None else "array"
        return {
            "model": self.bundle.provenance["name"],
            "normalizer": self.normalizer.name,
            "reference": Path(reference).name if isinstance(reference, str | Path) else unnamed,
            **self.options.recorded,
            **self.detector.runtime.description,
        }
