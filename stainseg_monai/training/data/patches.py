"""Unlabelled patches of tissue, listed as fields."""

import logging
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import each_scene, list_images
from stainseg_monai.stain.patches import tissue_boxes
from stainseg_monai.training.data.fields import Field
from stainseg_monai.training.data.fingerprints import image_digest

logger = logging.getLogger(__name__)

PATCH_MICRONS = 128  # the 3SGAN paper's 256 pixels, at the networks' spacing


def tissue_patches(
    paths: str | Path | Sequence[str | Path] | None,
    count: int,
    mpp: float | None = None,
    default_mpp: float | None = None,
    microns: float = PATCH_MICRONS,
    test_images: Collection[str] = (),
) -> list[Field]:
    """Up to `count` patches with tissue, spread evenly over tiles and slides.

    Args:
        paths: images, slides, folders or manifests.
        count: the most patches to list.
        mpp: the µm per pixel of every image that has none in a manifest.
        default_mpp: the µm per pixel of images that record none.
        microns: the side of a patch.
        test_images: `LabelledFields.test_images`. They are left out, and so are a manifest's own test rows.
    """
    sources = list(each_scene(list_images(paths or (), mpp, default_mpp)))
    patches: list[Field] = []
    left_out = 0
    for position, index in enumerate(np.random.default_rng(0).permutation(len(sources))):
        if len(patches) == count:
            break
        source = sources[index]
        with source.open() as slide:
            if source.split == "test" or (test_images and image_digest(slide) in test_images):
                left_out += 1
                continue
            on_tissue = tissue_boxes(slide, round(microns / source.pixel_size(slide).mean))
            allowance = -(-(count - len(patches)) // (len(sources) - position))
            patches += [{"source": source, "box": list(box)} for box in islice(on_tissue, allowance)]
    if left_out:
        logger.info("%s: leaving out the test images (%d), which must not be learnt from", paths, left_out)
    if sources and count and not patches:
        raise StainsegError(
            f"{paths}: no tissue was found{' outside the test images' * bool(left_out)}; name H&E tiles or slides"
        )
    return patches
