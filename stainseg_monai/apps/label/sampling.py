"""Choose the region to correct next."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.apps.label.corrections import Corrections
from stainseg_monai.apps.label.refusals import NotFound
from stainseg_monai.apps.label.studies import Studies, Study, corner_on_source, moved, source_name
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.nuclei.targets import FOREGROUND
from stainseg_monai.stain.patches import candidate_patches
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.styles import Styles, style_features
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin

logger = logging.getLogger(__name__)

# Clients offer the first by default. It is the simplest, and no other clearly beats it in the simulation.
STRATEGIES = {
    "random": "Any region of tissue",
    "style": "A typical region of the stain style with the fewest labels",
    "uncertainty": "The region in which the model is least sure of its nuclei",
}
_CANDIDATES = 24
_MIN_STAINED = 0.2


class Candidate(NamedTuple):
    image: str
    box: Box
    pixel_size: PixelSize
    rgb: np.ndarray


class Sampler:
    """A strategy picks from a random draw of regions, so its time does not grow with the slides."""

    def __init__(self, studies: Studies, corrections: Corrections, seed: int | None = None) -> None:
        self._studies, self._corrections = studies, corrections
        self._random = np.random.default_rng(seed)
        self._offered: set[tuple[str, Box]] = set()

    def next(self, strategy: str, analyzer: Analyzer, size: tuple[int, int], image: str | None = None) -> Candidate:
        """A region of `image`, or of any. One that was passed over comes again only when no other is left."""
        count = 1 if strategy == "random" else _CANDIDATES
        if not (candidates := self._draw(image, size, count, self._offered)):
            candidates = self._draw(image, size, count, set())
        if not candidates:
            raise NotFound(
                f"{image or 'the studies folder'}: no unlabelled {size[0]}×{size[1]} region of tissue is left; "
                "go on to another image, or ask for a smaller patch"
            )
        if strategy == "uncertainty":
            chosen = self._most_uncertain(candidates, analyzer)
        else:
            chosen = self._least_labelled_style(candidates) if strategy == "style" else candidates[0]
        self._offered.add((chosen.image, chosen.box))
        return chosen

    def _draw(self, image: str | None, size: tuple[int, int], count: int, skip: set) -> list[Candidate]:
        """Draw regions from each image in turn. An image's fault is raised only if no other gives a region."""
        names = [image] if image else self._random.permutation(self._studies.own_slides()).tolist()
        streams = [self._regions(name, size, skip) for name in names]
        drawn: list[Candidate] = []
        faults = []
        while streams and len(drawn) < count:
            stream = streams.pop(0)
            try:
                drawn.append(next(stream))
                streams.append(stream)
            except StopIteration:
                pass
            except StainsegError as fault:
                logger.warning("Passed over %s", fault)
                faults.append(fault)
        if faults and not drawn:
            raise faults[0]
        return drawn

    def _regions(self, name: str, size: tuple[int, int], skip: set) -> Iterator[Candidate]:
        study = self._studies.open(name)
        pixel_size, cells = self._studies.pixel_size(study), _likely_cells(study, *size)
        x, y = corner_on_source(name)
        labelled = [moved(r.box, -x, -y) for r in self._corrections.regions() if r.slide == source_name(name)]
        for index in self._random.permutation(len(cells)):
            box = cells[index]
            if (name, box) not in skip and not any(box.clip(other).area for other in labelled):
                rgb = study.slide.read(study.on_slide(box))
                if is_hematoxylin_or_eosin(rgb[::4, ::4]).mean() >= _MIN_STAINED:
                    yield Candidate(name, box, pixel_size, rgb.copy())

    def _most_uncertain(self, candidates: Sequence[Candidate], analyzer: Analyzer) -> Candidate:
        """Choose among the least labelled slides, or one slide would get every pick until the model is trained."""
        labels = Counter(region.slide for region in self._corrections.regions())
        fewest = min(labels[candidate.image] for candidate in candidates)
        return max((c for c in candidates if labels[c.image] == fewest), key=lambda c: _uncertainty(analyzer, c))

    def _least_labelled_style(self, candidates: Sequence[Candidate]) -> Candidate:
        images = [region.image for region in self._corrections.regions()]
        labelled = [features for features in map(_labelled_style, images) if features is not None]
        own = [style_features(ColourSample.of(open_slide(candidate.rgb))) for candidate in candidates]
        styles, count = Styles.cluster(np.array(own + labelled)), len(own)
        labels_in_style = np.bincount(styles.style[count:], minlength=styles.style.max() + 1)[styles.style[:count]]
        return candidates[np.lexsort((styles.distance[:count], styles.style[:count], labels_in_style))[0]]


def _likely_cells(study: Study, width: int, height: int) -> list[Box]:
    """The cells of a grid that may hold tissue, without slivers at the image's edge."""
    bounds = study.bounds
    width, height = min(width, bounds.width), min(height, bounds.height)
    # At half the size, some patch's corner falls into every cell.
    patches = candidate_patches(study.slide, max(1, min(width, height) // 2))
    places = {((box.left - study.scanned.left) // width, (box.top - study.scanned.top) // height) for box in patches}
    cells = (Box(x * width, y * height, (x + 1) * width, (y + 1) * height).clip(bounds) for x, y in sorted(places))
    return [cell for cell in cells if 2 * cell.width >= width and 2 * cell.height >= height]


@lru_cache(None)
def _labelled_style(image: Path) -> np.ndarray | None:
    sample = ColourSample.of(open_slide(image))
    return None if sample.is_blank else style_features(sample)


def _uncertainty(analyzer: Analyzer, candidate: Candidate) -> float:
    """The mean entropy of a pixel's chance to be nucleus."""
    grid = ModelGrid.over(candidate.pixel_size, analyzer.spec.mpp)
    chance = expit(analyzer.detector.infer(grid.to_model(candidate.rgb))[FOREGROUND])
    return float(np.mean(entr(chance) + entr(1 - chance)))
