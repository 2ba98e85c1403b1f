"""A slide's colours, sampled once from all over its tissue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.stain.density import WHITE, to_density
from stainseg_monai.stain.ink import beside_strokes, may_be_ink
from stainseg_monai.stain.methods import METHODS, Description
from stainseg_monai.stain.modality import check_brightfield
from stainseg_monai.stain.patches import candidate_patches
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin, is_tissue, magenta

_SAMPLE_PIXELS = 24_000
_MIN_STAINED_PIXELS = 100
_READ_WHOLE_BELOW = 4_200_000
_ABSORBING, _MIXED_BELOW = 0.75, 0.6
_PATCH = 256
_MAX_IMAGES = 64
_TISSUE_PATCHES, _GLASS_PATCHES = 160, 8


@dataclass(frozen=True)
class ColourSample:
    stained: np.ndarray  # N×3 uint8
    glass: np.ndarray  # the colour where nothing absorbs
    is_other_stain: bool = False
    _descriptions: dict[str, Description] = field(default_factory=dict)

    def described(self, method: str) -> Description:
        if method not in self._descriptions:
            self._descriptions[method] = METHODS[method].describe(
                to_density(np.asfortranarray(self.stained), self.glass)
            )
        return self._descriptions[method]

    @property
    def mean_lab(self) -> np.ndarray:
        """The tissue's colour, as scanned."""
        mean = self.stained.mean(axis=0, dtype=np.float32)
        return cv2.cvtColor(mean[None, None] / 255, cv2.COLOR_RGB2LAB)[0, 0].astype(np.float64)

    @property
    def is_blank(self) -> bool:
        """Whether it shows no H&E."""
        return len(self.stained) < _MIN_STAINED_PIXELS or self.is_other_stain

    @classmethod
    def of(cls, slide: Slide) -> "ColourSample":
        if slide.bounds.area <= _READ_WHOLE_BELOW:
            pixels = _clear_of_ink(slide.read(slide.bounds), _SAMPLE_PIXELS)
        else:
            pixels = np.concatenate(list(_patch_pixels(slide)))
        check_brightfield(slide.name, pixels)
        return cls.of_pixels(pixels)

    @classmethod
    def of_pixels(cls, pixels: np.ndarray) -> "ColourSample":
        clean = pixels.compress(~may_be_ink(pixels), axis=0)
        is_stained = is_hematoxylin_or_eosin(clean)
        is_unclipped = (clean[:, 0] > 0) & (clean[:, 1] > 0) & (clean[:, 2] > 0)
        stained, others = clean.compress(is_stained & is_unclipped, axis=0), clean.compress(~is_tissue(clean), axis=0)
        # Glass is brighter than tissue; dust is not.
        clear = others[others[:, 1] > (np.percentile(stained[:, 1], 90) if len(stained) else 0)]
        glass = np.percentile(clear, 75, axis=0) if len(clear) > 0.005 * len(pixels) else WHITE
        absorbs = clean[:, 1] < _ABSORBING * glass[1]
        is_mixed = is_stained[absorbs].sum() < _MIXED_BELOW * absorbs.sum()
        # Brown, grey and a blue counterstain only just pass for H&E, where they do at all.
        return cls(stained, glass, bool(len(stained) and np.median(magenta(stained[::8])) < (15 if is_mixed else 8.5)))

    @classmethod
    def of_images(cls, images: Sequence[Path | np.ndarray]) -> "ColourSample":
        """Pooled from up to 64 of them."""
        samples = []
        for image in images[:: -(-len(images) // _MAX_IMAGES)]:
            with open_slide(image) as slide:
                samples.append(cls.of(slide))
        stained = [sample for sample in samples if not sample.is_blank]
        return cls.pooled(stained) if stained else samples[0]

    @classmethod
    def pooled(cls, samples: Sequence["ColourSample"]) -> "ColourSample":
        """Several images' tissue as if under one lamp."""
        glass = np.median([sample.glass for sample in samples], axis=0)
        relit = np.concatenate([(sample.stained + 1.0) * ((glass + 1) / (sample.glass + 1)) - 1 for sample in samples])
        return cls(np.rint(_thin(relit, 2 * _SAMPLE_PIXELS)).clip(0, 255).astype(np.uint8), glass)


def _thin(pixels: np.ndarray, count: int) -> np.ndarray:
    flat = pixels.reshape(-1, 3)
    return flat if len(flat) <= count else flat.take(_chosen(len(flat), count), axis=0)


@lru_cache(8)
def _chosen(total: int, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(total, size=count))


def _clear_of_ink(rgb: np.ndarray, count: int) -> np.ndarray:
    """A stroke's rim mixes ink with what lies under it, and may pass for any colour."""
    inked = beside_strokes(rgb)
    return _thin(rgb if inked is None or inked.all() else rgb[~inked], count)


def _patch_pixels(slide: Slide) -> Iterator[np.ndarray]:
    tissue_patches = glass_patches = 0
    for box in candidate_patches(slide, _PATCH, _GLASS_PATCHES):
        pixels = _clear_of_ink(slide.read(box), 2 * _SAMPLE_PIXELS // _TISSUE_PATCHES)
        has_tissue = (is_hematoxylin_or_eosin(pixels) & ~may_be_ink(pixels)).mean() > 0.02
        tissue_patches, glass_patches = tissue_patches + has_tissue, glass_patches + (not has_tissue)
        if has_tissue or glass_patches <= _GLASS_PATCHES:
            yield pixels
        if tissue_patches == _TISSUE_PATCHES:
            return
