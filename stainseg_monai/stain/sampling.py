"""A slide's colours, sampled once from all over its tissue."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np

from stainseg_monai.core.geometry import Box
from stainseg_monai.core.parallel import map_in_order
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.cells import every_nth, planar
from stainseg_monai.stain.density import SCANNER_GLASS, WHITE, lab_of_colour, planar_density, quantiles, to_density
from stainseg_monai.stain.glass import Glass, find_glass, white_balanced
from stainseg_monai.stain.ink import beside_strokes, has_ink_hue, may_be_ink
from stainseg_monai.stain.methods import METHODS, Description
from stainseg_monai.stain.modality import check_brightfield
from stainseg_monai.stain.patches import PatchFinder, is_overview_cheap
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin, is_plainly_glass

Item = TypeVar("Item")

_MAX_IMAGES = 64
_SAMPLE_PIXELS, _SMALL_SAMPLE_PIXELS = 24_000, 2000
_MIN_STAINED_PIXELS, _MIN_STAINED_SHARE = 30, 0.004
_READ_WHOLE_BELOW = 4_200_000
_TISSUE_PATCHES, _INK_STEP = 96, 8
_MAX_READERS = 8


@dataclass(frozen=True)
class ColourSample:
    """Pixels of a slide's tissue, clear of ink, and the colour of its glass.

    Args:
        stained: N×3 uint8 pixels with the colours of H&E, as scanned.
        glass: the RGB colour where nothing absorbs.
        shows_glass: whether that colour was seen, rather than estimated.
        is_other_stain: whether the tissue as a whole has the colours of another stain.
        boxes: where tissue was found, in random order. Empty if the image is small enough to read whole.
        images: those that it was pooled from, if it was.
        descriptions: what the methods have made of it so far.
    """

    stained: np.ndarray
    glass: np.ndarray
    shows_glass: bool = True
    is_other_stain: bool = False
    boxes: tuple[Box, ...] = ()
    images: tuple[Path | np.ndarray, ...] = ()
    descriptions: dict[Any, Any] = field(default_factory=dict)

    def described(self, method: str) -> Description:
        if method not in self.descriptions:
            self.descriptions[method] = METHODS[method].describe(planar_density(self.stained, self.white).T)
        return self.descriptions[method]

    @property
    def white(self) -> np.ndarray:
        """What the classical methods take densities against. Saved references rely on pure white for unseen glass."""
        return self.glass if self.shows_glass or self.glass[1] < SCANNER_GLASS else WHITE

    @property
    def mean_lab(self) -> np.ndarray:
        """The tissue's colour in CIELAB, as scanned."""
        return lab_of_colour(self.stained.mean(axis=0))

    @cached_property
    def typical_density(self) -> float:
        """The tissue's median optical density in green."""
        return float(to_density(quantiles(self.stained[:, 1], 0.5)[0], self.glass[1])) if len(self.stained) else 0.0

    @cached_property
    def is_reddish(self) -> bool:
        """Whether much of the tissue has the hue of thin red ink, as with saffron or some scanners."""
        balanced = white_balanced(self.stained, self.glass)[::4]
        return bool(np.count_nonzero(has_ink_hue(balanced)) > 0.25 * len(balanced))

    @property
    def is_blank(self) -> bool:
        """Whether it shows no H&E."""
        return len(self.stained) < _MIN_STAINED_PIXELS or self.is_other_stain

    @classmethod
    def of(cls, slide: Slide, workers: int = 1) -> "ColourSample":
        """The result is the same for any number of `workers`, which read a large slide's patches side by side."""
        pixels, _, glass, boxes = _draw(slide, min(workers, _MAX_READERS) if slide.is_tiled else 1)
        return replace(cls.of_pixels(pixels, glass), boxes=boxes)

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, glass: Glass | None = None) -> "ColourSample":
        """From N×3 uint8 pixels, which also give the glass unless that is known."""
        glass = glass or find_glass(pixels)
        balanced = planar(white_balanced(pixels, glass.colour))
        is_clean = ~may_be_ink(balanced) & (pixels[:, 0] > 0) & (pixels[:, 1] > 0) & (pixels[:, 2] > 0)
        stained = pixels.compress(is_clean & is_hematoxylin_or_eosin(balanced), axis=0)
        if len(stained) < _MIN_STAINED_SHARE * len(pixels):  # noise, or the fringes of dust
            stained = stained[:0]
        clean = np.flatnonzero(is_clean)[:: len(pixels) // 8000 + 1]
        return cls(stained, glass.colour, glass.is_seen, _is_other_stain(balanced.T.take(clean, axis=1).T))

    @classmethod
    def of_images(cls, images: Sequence[Path | np.ndarray]) -> "ColourSample":
        """Pooled from up to 64 of them, as if they were parts of one slide. Those in another stain are left out."""
        draws, kept = [], []
        for image in spread_over(images):
            with open_slide(image) as slide:
                draw = _draw(slide)
            if not (sample := cls.of_pixels(draw.pixels, draw.glass)).is_other_stain:
                draws.append(draw)
                kept.append(image)
        if len(draws) > 1:
            glass = find_glass(_thinned(np.concatenate([draw.glance for draw in draws]), _SAMPLE_PIXELS))
            sample = cls.of_pixels(_thinned(np.concatenate([draw.pixels for draw in draws]), 2 * _SAMPLE_PIXELS), glass)
        elif draws:
            sample = replace(cls.of_pixels(draws[0].pixels, draws[0].glass), boxes=draws[0].boxes)
        return replace(sample, images=tuple(kept))


def spread_over(images: Sequence[Item]) -> Sequence[Item]:
    """Up to 64 of them, at even steps."""
    return images[:: -(-len(images) // _MAX_IMAGES)]


class _Draw(NamedTuple):
    """Pixels of an image's tissue that are clear of ink, pixels from anywhere in it, its glass and its tissue boxes."""

    pixels: np.ndarray
    glance: np.ndarray
    glass: Glass
    boxes: tuple[Box, ...] = ()


def _draw(slide: Slide, workers: int = 1) -> _Draw:
    if slide.bounds.area <= _READ_WHOLE_BELOW:
        rgb = slide.read(slide.bounds)
        count = min(max(slide.bounds.area // 32, _SMALL_SAMPLE_PIXELS), _SAMPLE_PIXELS)
        check_brightfield(slide.name, glance := _thinned(rgb, count))
        glass = find_glass(glance)
        clear = _clear_of_ink(rgb, glass.colour)
        return _Draw(glance if clear is rgb else _thinned(clear, count), glance, glass)
    finder = PatchFinder(slide, is_overview_cheap(slide), workers)
    glass_colour = finder.glass.colour

    def draw_patch(box: Box) -> tuple[Box, np.ndarray] | None:
        if is_plainly_glass(rgb := slide.read(box), glass_colour):
            return None
        pixels = _thinned(_clear_of_ink(rgb, glass_colour), 2 * _SAMPLE_PIXELS // _TISSUE_PATCHES)
        balanced = planar(white_balanced(pixels, glass_colour))
        stained = np.count_nonzero(is_hematoxylin_or_eosin(balanced) & ~may_be_ink(balanced))
        return (box, pixels) if stained > 0.02 * len(pixels) else None

    with closing(map_in_order(draw_patch, finder.small_candidates(), workers)) as drawn:
        patches = dict(islice(filter(None, drawn), _TISSUE_PATCHES))
    pixels = np.concatenate([*patches.values(), finder.glance[:0]])
    check_brightfield(slide.name, np.concatenate([pixels, finder.glance]))
    return _Draw(pixels, finder.glance, finder.glass, tuple(patches))


def _is_other_stain(balanced: np.ndarray) -> bool:
    """Whether the coloured pixels are mostly blue or brown, or many are, as with a counterstain, DAB or trichrome."""
    density = planar_density(balanced, np.full(3, SCANNER_GLASS))
    strength = np.sqrt(np.square(density).sum(axis=0))
    # Grey has no hue to judge: it is dust, the coverslip's edge, or the lamp's shading.
    is_coloured = (np.ptp(density, axis=0) > 0.06) & (density.max(axis=0) > 0.1)
    if (count := np.count_nonzero(is_coloured)) < _MIN_STAINED_PIXELS:
        return False
    red, green, blue = (density / np.maximum(strength, 1e-3)).compress(is_coloured, axis=1)
    pinkness, purpleness = green - red, green - (red + blue) / 2
    is_dab = (purpleness < 0.1) & (blue > green) & (red > 0.2) & (strength[is_coloured] > 0.6)
    allowed_shares = ((pinkness < 0.08, 0.5), (purpleness < 0.1, 0.5), (is_dab, 0.1), (pinkness < -0.1, 0.25))
    return any(np.count_nonzero(is_odd) > share * count for is_odd, share in allowed_shares)


def _thinned(pixels: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the pixels, as N×3, chosen at random but always alike."""
    flat = pixels.reshape(-1, 3)
    return flat if len(flat) <= count else flat.take(_chosen(len(flat), count), axis=0)


@lru_cache(8)
def _chosen(total: int, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(total, size=count))


def _clear_of_ink(rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """The image itself, or if it has strokes of ink, the N×3 pixels away from them."""
    inked = beside_strokes(white_balanced(every_nth(rgb, _INK_STEP), glass))
    if inked is None:
        return rgb
    return rgb[cv2.resize(inked.view(np.uint8), rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST) == 0]
