"""A slide's colours, sampled once from all over its tissue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stainseg_monai.io.images import open_slide
from stainseg_monai.io.slide import Slide
from stainseg_monai.stain.density import WHITE
from stainseg_monai.stain.patches import candidate_patches
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin, is_tissue

_SAMPLE_PIXELS = 24_000
_MIN_STAINED_PIXELS = 100
_READ_WHOLE_BELOW = 4_200_000
_PATCH = 256
_MAX_IMAGES = 64
_TISSUE_PATCHES, _GLASS_PATCHES = 160, 8


@dataclass(frozen=True)
class ColourSample:
    stained: np.ndarray  # N×3 uint8
    glass: np.ndarray  # the colour where nothing absorbs

    @property
    def is_blank(self) -> bool:
        return len(self.stained) < _MIN_STAINED_PIXELS

    @classmethod
    def of(cls, slide: Slide) -> "ColourSample":
        if slide.bounds.area <= _READ_WHOLE_BELOW:
            return cls.of_pixels(_thin(slide.read(slide.bounds), _SAMPLE_PIXELS))
        return cls.of_pixels(np.concatenate(list(_patch_pixels(slide))))

    @classmethod
    def of_pixels(cls, pixels: np.ndarray) -> "ColourSample":
        stained = pixels[is_hematoxylin_or_eosin(pixels) & (pixels.min(axis=1) > 0)]
        others = pixels[~is_tissue(pixels)]
        # Glass is brighter than tissue; ink and dust are not.
        clear = others[others[:, 1] > (np.percentile(stained[:, 1], 90) if len(stained) else 0)]
        has_glass = len(clear) > 0.005 * len(pixels)
        return cls(stained, np.percentile(clear, 75, axis=0) if has_glass else WHITE)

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
    return flat if len(flat) <= count else flat[np.sort(np.random.default_rng(0).integers(len(flat), size=count))]


def _patch_pixels(slide: Slide) -> Iterator[np.ndarray]:
    tissue_patches = glass_patches = 0
    for box in candidate_patches(slide, _PATCH, _GLASS_PATCHES):
        pixels = _thin(slide.read(box), 2 * _SAMPLE_PIXELS // _TISSUE_PATCHES)
        has_tissue = is_hematoxylin_or_eosin(pixels).mean() > 0.02
        tissue_patches, glass_patches = tissue_patches + has_tissue, glass_patches + (not has_tissue)
        if has_tissue or glass_patches <= _GLASS_PATCHES:
            yield pixels
        if tissue_patches == _TISSUE_PATCHES:
            return
