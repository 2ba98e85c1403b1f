"""The stain that a generator learnt from, and the colour map that takes a slide to it.

A generator learns one change of colour, and makes it whatever it is given: a slide that is bluer than its source comes
out bluer than its target, up to colours that no stain has. So it is given each slide in its source's stain.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.density import SCANNER_GLASS, from_density, from_lab, to_density, to_lab
from stainseg_monai.stain.guided import GUIDED
from stainseg_monai.stain.mapping import FittedColourMap
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample

_PIXELS = 6000
_FAINTEST = 0.05
# Darkness is partly the tissue's own, so a slide keeps a share of its difference in strength, up to a factor.
_KEPT_OF_STRENGTH, _MOST_KEPT = 0.6, 1.35
_MAX_GAIN, _MAX_HUE_SHIFT = 4.0, 0.4
_MAX_HUE_SPREAD = 1.25  # times the source's
_MAX_DISTANCE = 12.0  # in CIELAB
_REMEDY = "use --normalizer guided or none, or train a generator on images like this one"


class UnlikeSourceError(StainsegError):
    """No colour map brings an image near to what a generator learnt from."""


@dataclass(frozen=True)
class Stain:
    """The look of some tissue. A pixel's strength is its optical density summed over red, green and blue.

    Args:
        density: the optical density of the tissue's mean colour.
        glass: the RGB colour of the glass.
        hue_spread: how far the pixels lie from the mean hue, in density over the mean strength.

    A saved reference tells only the first, and perhaps the second. What is None is left as each slide has it.
    """

    density: np.ndarray
    glass: np.ndarray | None = None
    hue_spread: float | None = None

    @classmethod
    def of(cls, stained: np.ndarray, glass: np.ndarray) -> "Stain":
        """From N×3 pixels of tissue."""
        densities = to_density(stained[:: len(stained) // _PIXELS + 1], glass)
        density = from_lab(to_lab(densities).mean(axis=0, keepdims=True))[0].astype(np.float64).clip(0.001)
        strengths = np.maximum(densities.sum(axis=1, keepdims=True), _FAINTEST)
        off_hue = np.linalg.norm(densities - strengths * density / density.sum(), axis=1)
        return cls(density, glass, max(float(off_hue.mean() / strengths.mean()), 0.01))

    @classmethod
    def of_reference(cls, reference: Reference) -> "Stain":
        glass = reference.descriptions.get(GUIDED, {}).get("glass")
        return cls(from_lab(reference.descriptions["reinhard"]["mean"][None])[0].clip(0.001), glass)

    @classmethod
    def typical(cls, samples: Sequence[ColourSample]) -> "Stain":
        """The mean stain of some images of H&E."""
        with_glass = [sample for sample in samples if sample.shows_glass] or samples
        glass = np.median([sample.glass for sample in with_glass], axis=0)
        stains = [cls.of(sample.stained, _glass_of(sample, glass)) for sample in samples]
        density = np.mean([stain.density for stain in stains], axis=0)
        return cls(density, glass, float(np.mean([stain.hue_spread or 0 for stain in stains])))

    @classmethod
    def from_plain(cls, stored: Mapping[str, Any]) -> "Stain":
        density, glass = (np.array(stored[name], float).reshape(3) for name in ("density", "glass"))
        return cls(density, glass, float(stored["hue_spread"]))

    def to_plain(self) -> dict[str, Any]:
        """For a bundle's metadata."""
        return {name: np.round(value, 4).tolist() for name, value in vars(self).items() if value is not None}

    @property
    def strength(self) -> float:
        return max(float(self.density.sum()), _FAINTEST)

    @property
    def hue(self) -> np.ndarray:
        """Each channel's share of the density."""
        return self.density / self.density.sum()

    @property
    def saturation(self) -> float:
        """How much more green the tissue absorbs than red and blue, as a share of its density."""
        return max(float(self.hue[1]) - 1 / 3, 0.01)


@dataclass(frozen=True)
class SourceStain:
    """What a generator expects.

    Args:
        stain: that of its typical training image.
        tolerance: a generator that learnt from images as they were scanned knows a range of stains. A slide within
            this CIELAB distance of `stain` goes in unchanged, and one at twice the distance gets the whole map.
    """

    stain: Stain
    tolerance: float = 0.0

    def colour_map(self, sample: ColourSample, name: str) -> ColourMap | None:
        """The map for the image `name`, or None if it needs none. Raises if no map brings it near enough."""
        if sample.is_other_stain:
            raise UnlikeSourceError(f"{name}: is not in the colours of H&E, which the generator learnt from; {_REMEDY}")
        if sample.is_blank:
            return None
        source = self.stain
        glass = sample.glass if source.glass is None else source.glass
        own_glass = _glass_of(sample, glass)
        own = Stain.of(sample.stained, own_glass)
        distance = _distance(from_density(own.density, own_glass), from_density(source.density, glass))
        if self.tolerance and not sample.shows_glass:
            # A saved reference that showed no glass either was measured against pure white.
            by_white = sample.described("reinhard")["mean"] - to_lab(source.density[None])[0]
            distance = min(distance, float(np.linalg.norm(by_white)))
        share = float(np.clip(distance / self.tolerance - 1, 0, 1)) if self.tolerance else 1.0
        if not share:
            return None
        # Ink, pigment and black keep their hues. The lamp's colour is changed for all alike.
        moved = FittedColourMap(partial(_transfer, own=own, source=source), sample.stained, own_glass, share)
        if (left := _distance_left(own, source, glass)) > _MAX_DISTANCE:
            raise UnlikeSourceError(
                f"{name}: is too unlike the stain that the generator learnt from: even after a colour map, its tissue "
                f"is {left:.0f} CIELAB units away, where {_MAX_DISTANCE:.0f} is the limit; {_REMEDY}"
            )
        return ColourMap((moved.outputs * (glass / own_glass) ** share).clip(0, 255))


def _glass_of(sample: ColourSample, usual: np.ndarray) -> np.ndarray:
    """An image that shows no glass is taken to have the `usual` one, unless its lamp is clearly dim."""
    return sample.glass if sample.shows_glass or sample.glass[1] < SCANNER_GLASS else usual


def _transfer(density: np.ndarray, own: Stain, source: Stain) -> np.ndarray:
    """Move N×3 densities by one gain in strength and one shift in hue."""
    ratio = own.strength / source.strength
    gain = np.clip(np.clip(ratio**_KEPT_OF_STRENGTH, 1 / _MOST_KEPT, _MOST_KEPT) / ratio, 1 / _MAX_GAIN, _MAX_GAIN)
    # Differences of hue are never stretched. They narrow towards a greyer source, where nuclei would turn green, and
    # where the generator has not seen any so wide.
    narrowing = min(1.0, source.saturation / own.saturation)
    if source.hue_spread and own.hue_spread:
        narrowing = min(narrowing, _MAX_HUE_SPREAD * source.hue_spread / own.hue_spread)
    shift = source.hue - own.hue
    hue = own.hue + shift * _MAX_HUE_SHIFT / max(float(np.linalg.norm(shift)), _MAX_HUE_SHIFT)
    planes = density.T
    strength = planes.sum(axis=0)
    moved = hue[:, None] * strength + narrowing * (planes - own.hue[:, None] * strength)
    return (gain * moved).T


def _distance_left(own: Stain, source: Stain, glass: np.ndarray) -> float:
    """From the mapped tissue's colour to the source's at any strength up to the most that is kept.

    Paleness is no harm, as every generator has seen tissue thin out towards glass.
    """
    mapped = _transfer(own.density[None], own, source)[0]
    known = source.hue * min(mapped.sum(), _MOST_KEPT * source.strength)
    return _distance(from_density(mapped, glass), from_density(known, glass))


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """In CIELAB, between two RGB colours."""
    ours, theirs = cv2.cvtColor(np.array([[first, second]], np.float32).clip(0, 255) / 255, cv2.COLOR_RGB2LAB)[0]
    return float(np.linalg.norm(ours - theirs))
