"""The stain to match, and the colour map that takes a slide to it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import list_images
from stainseg_monai.stain.colour_map import ColourMap, lattice
from stainseg_monai.stain.density import from_density, stain_basis, to_density
from stainseg_monai.stain.methods import METHODS, Description
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import away_from_glass

REFERENCE_FORMAT = 1


@dataclass(frozen=True)
class Reference:
    """Each method's description of the stain; no pixels are kept."""

    descriptions: dict[str, Description]

    @classmethod
    def of_sample(cls, sample: ColourSample, methods: Iterable[str] = METHODS) -> "Reference":
        return cls({name: sample.described(name) for name in methods})

    @classmethod
    def open(cls, source: "str | Path | np.ndarray | list[Path] | Reference") -> "Reference":
        """From an image, a slide, a folder, manifest or list of them, pixels in memory, or a saved reference."""
        if isinstance(source, Reference):
            return source
        if isinstance(source, str | Path) and Path(source).suffix.lower() == ".json":
            return cls._load(Path(source))
        images: list = [source] if isinstance(source, np.ndarray) else [entry.image for entry in list_images(source)]
        if (sample := ColourSample.of_images(images)).is_blank:
            name = source if isinstance(source, str | Path) else "the reference"
            raise StainsegError(f"{name}: shows no H&E to take a stain from; choose a reference with tissue")
        return cls.of_sample(sample)

    @classmethod
    def _load(cls, path: Path) -> "Reference":
        try:
            stored = json.loads(path.read_bytes())
            is_newer = stored["format"] > REFERENCE_FORMAT
            descriptions = {name: {key: np.array(value) for key, value in stored[name].items()} for name in METHODS}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StainsegError(f"{path}: not a saved reference stain ({error!r}); give an image instead") from error
        if is_newer:
            raise StainsegError(f"{path}: written by a newer stainseg; upgrade to use it")
        return cls(descriptions)

    def to_json(self) -> bytes:
        plain = {
            name: {key: value.round(5).tolist() for key, value in description.items()}
            for name, description in self.descriptions.items()
        }
        return json.dumps({"format": REFERENCE_FORMAT, **plain}).encode() + b"\n"

    def colour_map(self, sample: ColourSample, method: str) -> ColourMap | None:
        """The map from `sample`'s stain to this one, which leaves glass as it is. None for a blank sample."""
        if sample.is_blank:
            return None
        source = sample.described(method)
        # Channel by channel in memory, which NumPy works through much faster than rows of three.
        colours, glass = np.asfortranarray(lattice(), np.float32), sample.glass.astype(np.float32)
        density = to_density(colours, glass)
        moved = METHODS[method].transfer(density, source, self.descriptions[method])
        moved = from_density(np.asfortranarray(moved, np.float32), glass)
        darkest = np.maximum(np.maximum(density[:, 0], density[:, 1]), density[:, 2])
        weight = away_from_glass(darkest)[:, None]
        return ColourMap(colours + weight * (moved.clip(0, 255) - colours))

    @cached_property
    def hematoxylin_weights(self) -> np.ndarray:
        """The amount of hematoxylin in a pixel of this stain is its density times these."""
        return np.linalg.inv(stain_basis(self.descriptions["macenko"]["stains"]))[:, 0]
