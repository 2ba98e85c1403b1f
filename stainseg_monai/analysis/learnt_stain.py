"""Find out which stain a generator learnt from, also where its bundle does not say."""

from dataclasses import replace

import numpy as np

from stainseg_monai.analysis.model import Model
from stainseg_monai.analysis.restaining import generated_colours
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.stain.density import SCANNER_GLASS, from_density, to_density
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.source_stain import SourceStain, Stain
from stainseg_monai.stain.synthetic import synthetic_tissue

# In CIELAB. A teacher or student learns from its reference under strong augmentation of the stain.
_TOLERANCE_OF_ONE_LAB, _TOLERANCE_OF_MANY_LABS = 5.0, 25.0
_ROUNDS = 12


def recorded_source(bundle: Bundle) -> SourceStain | None:
    """What the bundle's files tell. Before 0.4.0, HDGAN stored its source only as the target of the way back."""
    if stated := bundle.settings.get("source_stain"):
        try:
            return SourceStain(Stain.from_plain(stated))
        except (KeyError, TypeError, ValueError) as error:
            raise StainsegError(
                f"{bundle.root}: source_stain in configs/metadata.json is damaged; copy the bundle again"
            ) from error
    if bundle.spec.finds_nuclei:
        return SourceStain(_target(bundle), _TOLERANCE_OF_MANY_LABS)
    root = bundle.root.resolve()
    way_back = root.parent if root.name == "reverse" else root / "reverse"
    if (way_back / bundle.reference_file.relative_to(bundle.root)).is_file():
        return SourceStain(_target(Bundle(way_back)), _TOLERANCE_OF_ONE_LAB)
    return None


def estimated_source(generator: Model) -> SourceStain:
    """The stain that the generator turns into its target, found by trial on synthetic tissue."""
    target, rgb = _target(generator.bundle), synthetic_tissue(128, 128, generator.spec.mpp)[0]
    glass = np.full(3, SCANNER_GLASS)
    target_glass = glass if target.glass is None else target.glass
    strength = to_density(rgb, glass).sum(axis=2, keepdims=True)
    relief, density = strength / strength.mean(), target.density
    for _ in range(_ROUNDS):
        given = from_density(relief * density, glass).clip(0, 255).astype(np.uint8)
        reached = Stain.of(generated_colours(generator, given).reshape(-1, 3), target_glass)
        density = (density + 0.4 * (target.density - reached.density)).clip(0.01)
    return SourceStain(replace(target, density=density, glass=glass), _TOLERANCE_OF_ONE_LAB)


def _target(bundle: Bundle) -> Stain:
    return Stain.of_reference(Reference.open(bundle.reference_file))
