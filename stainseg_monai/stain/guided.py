"""The guided normalizer: it takes the colour of the nuclei, and that of the tissue between them, to the reference's.

A density is split into its strength, which is the sum over the channels, and its hue, which is the share of each.
Both anchors get a gain in strength and a shift in hue. Any other colour gets a blend of the two, by how nuclear it
looks. Differences of hue are carried over and never stretched, so blood stays red and noise is not amplified.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stainseg_monai.core.geometry import CELL
from stainseg_monai.stain.cells import NEIGHBOURS, cell_means, planar
from stainseg_monai.stain.density import SCANNER_GLASS, from_lab, planar_density, quantiles, to_density
from stainseg_monai.stain.glass import white_balanced
from stainseg_monai.stain.ink import may_be_ink
from stainseg_monai.stain.methods import Description
from stainseg_monai.stain.survey import BLUR, FOLD, GLASS, INK, TISSUE
from stainseg_monai.stain.tissue import is_tissue

GUIDED = "guided"
# Textbook H&E on a scanner's usual glass: blue-violet nuclei in pink stroma.
STANDARD_NUCLEI_RGB, STANDARD_TISSUE_RGB = (112, 82, 152), (224, 157, 196)

_NUCLEAR_BAND, _TISSUE_BAND = (0.42, 0.9), (0.45, 0.87)  # the quantiles of strength that each anchor averages
_MAX_PIXELS, _MIN_PIXELS = 12_000, 20
_MAX_GAIN = 3.0
# The tissue's colour depends on what tissue it is, so it also follows the nuclei, which vary less.
_HUE_FROM_NUCLEI, _BLEND_RANGE = 0.24, (0.41, 1.05)
_MAX_WEIGHT_OF_HUE, _DISTINCT_HUES = 0.5, 0.05


class GuidePixels(NamedTuple):
    """N×3 uint8 pixels from well inside nuclei, and from tissue away from them. Both are thinned alike.

    Each counts as `weight` pixels of evidence, which is above 1 where they were thinned more than was needed.
    """

    nuclei: np.ndarray
    tissue: np.ndarray
    weight: float

    @classmethod
    def of(cls, model_rgb: np.ndarray, is_nucleus: np.ndarray, kinds: np.ndarray, glass: np.ndarray) -> "GuidePixels":
        """From H×W×3 pixels on the network's grid, H×W flags for the nuclei, and the survey's kind of each cell."""
        mask = is_nucleus.view(np.uint8)
        zones = cv2.erode(mask, NEIGHBOURS) > 0, cv2.dilate(mask, NEIGHBOURS) == 0
        is_clear, smooth = _clear_of_artefacts(model_rgb, kinds), cv2.blur(model_rgb, (3, 3)).reshape(-1, 3)
        needed_step = is_nucleus.size // (3 * _MAX_PIXELS) + 1
        # After the smoothing, closer pixels say nothing new. An even step would often keep to the same few columns.
        step = max(needed_step, 3) | 1
        inside, between = (
            smooth.take(step * np.flatnonzero((zone if is_clear is None else zone & is_clear).ravel()[::step]), axis=0)
            for zone in zones
        )
        balanced = planar(white_balanced(between, glass))
        return cls(inside, between.compress(is_tissue(balanced) & ~may_be_ink(balanced), axis=0), step / needed_step)


def _clear_of_artefacts(model_rgb: np.ndarray, kinds: np.ndarray) -> np.ndarray | None:
    """Flags for the pixels away from ink and folds, or None if all are. Blurred tissue still shows its stain."""
    if not ((kinds != GLASS) & (kinds != TISSUE)).any():
        return None
    red, _, blue = cv2.split(cell_means(model_rgb, CELL))
    may_be_violet_ink = (kinds == BLUR) & (blue > red + 20)
    spoilt = cv2.dilate(((kinds == INK) | (kinds == FOLD) | may_be_violet_ink).view(np.uint8), NEIGHBOURS)
    return cv2.resize(spoilt, model_rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST) == 0


def describe(parts: Sequence[GuidePixels], glass: np.ndarray) -> Description | None:
    """The two anchors as densities, with how far the nuclear one can be trusted. None if there is no tissue."""
    nuclear_parts, tissue_parts, weights = zip(*parts, strict=True)
    inside, between = (np.dot(weights, list(map(len, zone))) for zone in (nuclear_parts, tissue_parts))
    if between < _MIN_PIXELS:
        return None
    tissue = _anchor(np.concatenate(tissue_parts), glass, _TISSUE_BAND)
    nuclei = _anchor(np.concatenate(nuclear_parts), glass, _NUCLEAR_BAND) if inside >= _MIN_PIXELS else tissue
    # Hematoxylin absorbs red and eosin hardly does. Nuclei that absorb no more of it are something else.
    trust = min(
        np.interp(inside, (_MIN_PIXELS, 5 * _MIN_PIXELS), (0, 1)),
        np.interp(inside / between, (0.0005, 0.003), (0, 1)),
        np.interp(nuclei[0] - tissue[0], (0.01, 0.06), (0, 1)),
    )
    return {"nuclei": nuclei, "tissue": tissue, "glass": glass, "trust": np.array(trust)}


def standard_description() -> Description:
    glass = np.full(3, SCANNER_GLASS)
    nuclei, tissue = to_density(np.array([STANDARD_NUCLEI_RGB, STANDARD_TISSUE_RGB]), glass)
    return {"nuclei": nuclei, "tissue": tissue, "glass": glass, "trust": np.array(1.0)}


def estimated_description(macenko: Description, reinhard: Description) -> Description:
    """The anchors of a stain whose pixels are not at hand, by a linear fit over 158 images from 17 sets."""
    known = np.vstack([from_lab(reinhard["mean"][None]), macenko["stains"] * macenko["peaks"][:, None]])
    nuclei, tissue = np.array([[0.38, 0.62, 0.28], [0.84, -0.06, 0.18]]) @ known
    return {**standard_description(), "nuclei": nuclei, "tissue": np.maximum(tissue, 0.02)}


def transfer(density: np.ndarray, source: Description, reference: Description) -> np.ndarray:
    """Move N×3 densities from the stain that `source` describes to the reference's."""
    anchors = np.stack([source["tissue"], source["nuclei"]])
    gains, shifts = (change.astype(np.float32) for change in _changes(anchors, source, reference))
    planes = density.T
    strength = np.maximum(planes.sum(axis=0), 0.05)
    blend = _nuclearity(planes, strength, anchors.astype(np.float32)).clip(*_BLEND_RANGE)
    shift = shifts[0, :, None] + blend * (shifts[1] - shifts[0])[:, None]
    return (np.exp(gains[0] + blend * (gains[1] - gains[0])) * (planes + strength * shift)).T


def _changes(anchors: np.ndarray, source: Description, reference: Description) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of the gain, and the shift in hue, at the tissue's anchor and at the nuclei's."""
    # Tissue should get the reference's very colours though the glass keeps its own, unless that is far darker.
    offset = to_density(reference["glass"], source["glass"]).clip(-0.1, 0.07)
    targets = np.maximum(np.stack([reference["tissue"], reference["nuclei"]]) + offset, -0.02)
    strengths, wanted = (np.maximum(pair.sum(axis=1, keepdims=True), 0.05) for pair in (anchors, targets))
    gains = np.log(wanted / strengths)[:, 0].clip(-np.log(_MAX_GAIN), np.log(_MAX_GAIN))
    shifts = targets / wanted - anchors / strengths

    # Without nuclei, pink tissue moves half the way and gains no hematoxylin; any other colour stays.
    caution = 0.5 * np.interp(anchors[0, 0] / strengths[0, 0], (0.2, 0.26), (1, 0))
    lone_gain = caution * min(gains[0], 0.4)
    lone_shift = caution * (shifts[0] - max(shifts[0, 0], 0) * np.array([1, -0.5, -0.5]))

    shifts[0] += _HUE_FROM_NUCLEI * (shifts[1] - shifts[0])
    trust = source["trust"]
    return lone_gain + trust * (gains - lone_gain), lone_shift + trust * (shifts - lone_shift)


def _nuclearity(planes: np.ndarray, strength: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """0 at the tissue's anchor and 1 at the nuclei's, by strength and, as far as the anchors differ in it, by hue."""
    tissue_strength, nuclear_strength = np.maximum(anchors.sum(axis=1), 0.05)
    tissue_hue = anchors[0] / tissue_strength
    apart = anchors[1] / nuclear_strength - tissue_hue
    direction = _MAX_WEIGHT_OF_HUE * apart / (apart @ apart + _DISTINCT_HUES**2)
    by_hue = (direction[:, None] * planes).sum(axis=0) / strength - direction @ tissue_hue
    by_strength = (strength - tissue_strength) / max(nuclear_strength - tissue_strength, 0.5 * tissue_strength)
    return by_hue + (1 - direction @ apart) * by_strength


def _anchor(pixels: np.ndarray, glass: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    density = planar_density(pixels, glass)
    strength = density.sum(axis=0)
    lowest, highest = quantiles(strength, *band)
    return density.compress((strength >= lowest) & (strength <= highest), axis=1).mean(axis=1, dtype=np.float64)
