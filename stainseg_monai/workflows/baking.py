"""Bake a generator into a colour map, and measure what is lost."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.normalized_patches import PatchPair, normalized_patches
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard, opens_with
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.sources import files_of
from stainseg_monai.metrics.colour import colour_scores
from stainseg_monai.stain.baking import fit_colour_map
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.workflows.scores import mean_scores

_PATCHES, _MICRONS, _PIXELS = 160, 96, 600_000
_HELD_BACK = 4  # one column in so many


def bake_generator(
    generator: str | Path,
    source: str | Path | Iterable[str | Path],
    cube: Path,
    mpp: float | None = None,
    default_mpp: float | None = None,
) -> dict[str, dict[str, float]]:
    """Fit on `source`, images in the stain that the map is for, and save the map.

    The map holds both steps of a run, with the first fitted to all of `source` at once: the colour map to the stain
    that the generator learnt from, and the generator's change of colour. It is not fitted again to later images.

    Returns how near the map, and no change at all, come to what a run gives, which fits each image by itself. They are
    scored on strips that the fit did not see.
    """
    if cube.suffix.lower() != ".cube":
        raise StainsegError(f"{cube}: a colour map's name must end in .cube, or --normalizer will not know it")
    sources = list_images(source, mpp, default_mpp)
    guard = Guard(files_of(sources), is_legacy=opens_with(b'TITLE "stainseg colour map"'))
    guard.check(cube)
    sources = sources[:: -(-len(sources) // _PATCHES)]
    analyzer, count = Analyzer(normalizer=Bundle.find(generator)), -(-_PATCHES // len(sources))

    def patches(sample: ColourSample | None) -> list[PatchPair]:
        pairs = (pair for each in sources for pair in normalized_patches(analyzer, each, None, _MICRONS, count, sample))
        return [pair for pair in pairs if min(pair.before.shape[:2]) >= 8 * _HELD_BACK]

    if not (as_run := patches(None)):
        raise StainsegError(f"{source}: no tissue was found; name H&E tiles or slides in the stain to be changed")

    # Under a fit for each image, one colour has several results, and their mean would wash out differences of hue.
    pairs = patches(ColourSample.of_images([each.image for each in sources])) if len(sources) > 1 else as_run

    fitted, held_back, random = [], [], np.random.default_rng(0)
    for (before, after, _), run in zip(pairs, as_run, strict=True):
        cut = before.shape[1] // _HELD_BACK
        held_back.append((before[:, :cut], run.after[:, :cut]))
        colours = np.concatenate([before[:, cut:], after[:, cut:]], axis=2).reshape(-1, 6)
        fitted.append(random.choice(colours, _PIXELS // len(pairs)))
    colour_map = fit_colour_map(*np.hsplit(np.concatenate(fitted), 2))
    guard.write(cube, colour_map.to_cube())
    return {
        "colour map": mean_scores(colour_scores(colour_map(before), after) for before, after in held_back),
        "unchanged": mean_scores(colour_scores(before, after) for before, after in held_back),
    }
