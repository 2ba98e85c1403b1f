"""All that a server works with, wired up from its settings."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.apps.label.corrections import Corrections
from stainseg_monai.apps.label.refusals import NotFound
from stainseg_monai.apps.label.rounds import Rounds
from stainseg_monai.apps.label.studies import Studies
from stainseg_monai.core.bundle import SHIPPED, Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import Options

_LOADED_MODELS = 6


class Workspace:
    """Reads the images in `studies`, and writes only under `folder`.

    Args:
        studies: the folder of slides and tiles.
        folder: holds uploads, labels and trained rounds; by default `stainseg/` among the studies.
        mpp: µm per pixel for images that record none. Here it means the same as `default_mpp`.
        models: the folders of the user's own bundles.
        options: fields of `Options`, which apply to every model.
    """

    def __init__(
        self,
        studies: str | Path,
        folder: str | Path | None = None,
        mpp: float | None = None,
        models: Sequence[str] = (),
        **options: Any,
    ) -> None:
        studies = Path(studies).expanduser().resolve()
        if not studies.is_dir():
            raise StainsegError(f"{studies}: no such folder; give --studies the folder that holds the slides")
        self.options = Options(mpp=mpp, **options)
        self.folder = Path(folder).expanduser().resolve() if folder else studies / "stainseg"
        self.models = {name: Rounds(name, b, self.folder / "models" / name) for name, b in _bundles(models).items()}
        try:
            self.studies = Studies(studies, self.folder / "uploads", self.options.default_mpp or self.options.mpp)
        except OSError as error:
            raise StainsegError(
                f"{self.folder}: cannot be written ({error.strerror}); name another --workspace"
            ) from error
        self.corrections = Corrections(self.folder / "corrections", self.studies)
        self._load = lru_cache(_LOADED_MODELS)(self._analyzer_of)

    def model(self, name: str | None = None) -> Rounds:
        """The named model's rounds. By default it is the user's first model, or else `stainseg_fast`."""
        if name is not None and name not in self.models:
            raise NotFound(f"{name}: the server has no such model; use {', '.join(self.models)}")
        return self.models[name or next(iter(self.models))]

    def analyzer(self, name: str | None = None) -> Analyzer:
        """The analyzer of the model's round that is served now."""
        bundle = self.model(name).served()
        return self._load(bundle.root, bundle.weights.name)

    def _analyzer_of(self, root: Path, weights: str) -> Analyzer:
        return Analyzer(options=self.options, model=Bundle(root, weights))


def _bundles(folders: Sequence[str]) -> dict[str, Bundle]:
    """The user's bundles and the shipped ones, under names that QuPath can put in a URL."""
    shipped = {f"stainseg_{name.replace('-', '_')}": Bundle.shipped(name) for name in SHIPPED}
    own: dict[str, Bundle] = {}
    for folder in (Path(folder).expanduser().resolve() for folder in folders):
        name = re.sub(r"[^\w-]", "_", folder.name)
        if name in own or name in shipped:
            raise StainsegError(f"{folder}: another model is already called {name}; rename this folder")
        own[name] = Bundle(folder).with_nuclei()
    return own | {name: bundle for name, bundle in shipped.items() if bundle.spec.finds_nuclei}
