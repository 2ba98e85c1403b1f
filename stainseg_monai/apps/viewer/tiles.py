"""A slide as JPEG tiles for the page. Only the slide's pyramid is read, never its label or macro photo."""

from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np

from stainseg_monai.apps.viewer.replies import NotFound, Reply
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.slide import MAX_UNTILED_PIXELS, Slide

TILE_SIDE = 512
_JPEG_QUALITY = 90
_MAX_REDUCTION = 8  # of a stored level, in a slide that is too large to be read whole


def describe_tiles(slide: Slide) -> dict[str, Any]:
    """What the page needs to ask for tiles. `factors` are the downsamples on offer, finest first."""
    stored, factors = max(slide.downsamples), [1]
    limit = np.inf if slide.bounds.area / stored**2 <= MAX_UNTILED_PIXELS else stored * _MAX_REDUCTION
    while TILE_SIDE * factors[-1] < max(slide.bounds.shape) and factors[-1] * 2 <= limit:
        factors.append(factors[-1] * 2)
    return {"side": TILE_SIDE, "factors": factors, "is_whole": TILE_SIDE * factors[-1] >= max(slide.bounds.shape)}


def tile_reply(
    slide: Slide,
    factor: int,
    column: int,
    row: int,
    area: Box | None = None,
    recolour: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Reply:
    """One tile of a grid that starts at the corner of `area`, by default the whole slide."""
    area, side = area or slide.bounds, TILE_SIDE * factor
    left, top = area.left + column * side, area.top + row * side
    box = Box(left, top, left + side, top + side).clip(area)
    if not box.area or factor not in describe_tiles(slide)["factors"]:
        raise NotFound(f"the slide has no tile {column},{row} at a downsample of {factor}")
    rgb = slide.read_reduced(box, factor)
    if recolour:
        rgb = recolour(rgb)
    # The page clips the overhang. Repeating the edge keeps a seam from showing there.
    whole = np.pad(rgb, [(0, TILE_SIDE - rgb.shape[0]), (0, TILE_SIDE - rgb.shape[1]), (0, 0)], mode="edge")
    return Reply(bytes(imagecodecs.jpeg8_encode(whole, level=_JPEG_QUALITY, subsampling="444")), "image/jpeg")
