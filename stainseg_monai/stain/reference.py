"""The stain to match, and the colour map that takes a slide to it."""

import json
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import list_images
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.density import quantiles, stain_basis, to_density
from stainseg_monai.stain.guided import GUIDED, estimated_description, standard_description
from stainseg_monai.stain.mapping import FittedColourMap
from stainseg_monai.stain.methods import METHODS, Description
from stainseg_monai.stain.sampling import ColourSample

REFERENCE_FORMAT = 1
# Every saved reference has these. A later method must be able to do without an entry of its own.
_SAVED = {"macenko": ("stains", "peaks"), "vahadane": ("stains", "peaks"), "reinhard": ("mean", "spread")}
_OPTIONAL = {GUIDED: ("nuclei", "tissue", "glass")}
_STANDARD_PEAKS = (2.32625, 1.13265)  # by which the standard stain is known in bundles of any release


@dataclass(frozen=True)
class Reference:
    """A stain to match.

    Args:
        descriptions: the few numbers by which each method describes it. Only these are saved.
        sample: the colours that it was taken from, unless it was loaded from a file.
    """

    descriptions: dict[str, Description]
    sample: ColourSample | None = field(default=None, compare=False)

    @classmethod
    def open(cls, source: "str | Path | np.ndarray | list[Path] | Reference") -> "Reference":
        """From an image, a slide, a folder, manifest or list of them, pixels in memory, or a saved reference."""
        if isinstance(source, Reference):
            return source
        if isinstance(source, str | Path) and Path(source).suffix.lower() == ".json":
            return cls._load(Path(source))
        is_array = isinstance(source, np.ndarray)
        images: list = [np.array(source)] if is_array else [entry.image.absolute() for entry in list_images(source)]
        if (sample := ColourSample.of_images(images)).is_blank:
            name = source if isinstance(source, str | Path) else "the reference"
            raise StainsegError(f"{name}: shows no H&E to take a stain from; choose a reference with tissue")
        return cls({name: sample.described(name) for name in METHODS}, sample)

    @classmethod
    def _load(cls, path: Path) -> "Reference":
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > REFERENCE_FORMAT:
                raise StainsegError(f"{path}: written by a newer stainseg; upgrade to use it")
            saved = {**_SAVED, **{name: keys for name, keys in _OPTIONAL.items() if name in stored}}
            return cls({name: {key: np.array(stored[name][key], float) for key in saved[name]} for name in saved})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StainsegError(f"{path}: not a saved reference stain ({error!r}); give an image instead") from error

    def to_json(self) -> bytes:
        plain = {
            name: {key: value.round(5).tolist() for key, value in description.items()}
            for name, description in self.descriptions.items()
        }
        return json.dumps({"format": REFERENCE_FORMAT, **plain}).encode() + b"\n"

    def colour_map(self, sample: ColourSample, method: str) -> ColourMap | None:
        """The map from `sample`'s stain to this one by a classical method, or None for a blank sample."""
        if sample.is_blank:
            return None
        source, reference = sample.described(method), self.descriptions[method]
        transfer = partial(METHODS[method].transfer, source=source, reference=reference)
        return FittedColourMap(transfer, sample.stained, sample.white, _evidence_of_nuclei(sample))

    @cached_property
    def guided_description(self) -> Description:
        """The guided method's anchors, as they were saved, or else as the classical descriptions suggest them."""
        if GUIDED in self.descriptions:
            return self.descriptions[GUIDED]
        if np.allclose(self.descriptions["macenko"]["peaks"], _STANDARD_PEAKS, rtol=0, atol=1e-5):
            return standard_description()
        return estimated_description(self.descriptions["macenko"], self.descriptions["reinhard"])

    @property
    def hematoxylin_weights(self) -> np.ndarray:
        """The amount of hematoxylin in a pixel of this stain is its density times these."""
        return self._unmixing[:, 0]

    @property
    def eosin_weights(self) -> np.ndarray:
        return self._unmixing[:, 1]

    @cached_property
    def _unmixing(self) -> np.ndarray:
        return np.linalg.inv(stain_basis(self.descriptions["macenko"]["stains"]))


def _evidence_of_nuclei(sample: ColourSample) -> float:
    """From 0 to 1. Where no pixels absorb much more red than the rest, a classical fit would invent hematoxylin."""
    darkest, typical = quantiles(sample.stained[:, 0].astype(np.float32), 0.005, 0.5)
    return float(np.interp(to_density(darkest, typical), (0.1, 0.2), (0, 1)))
