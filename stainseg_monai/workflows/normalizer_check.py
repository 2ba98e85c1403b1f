"""Does a normalizer keep an image's edges, its structure and its nuclei?"""

import logging
from collections.abc import Iterable
from pathlib import Path

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.normalized_patches import PatchPair, normalized_patches
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import file_stem, list_images
from stainseg_monai.io.sources import files_of
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.metrics.structure import structure_scores
from stainseg_monai.workflows.scores import Scores, mean_scores

logger = logging.getLogger(__name__)

_PATCHES, _MICRONS = 24, 256


def check_normalizer(analyzer: Analyzer, images: str | Path | Iterable[str | Path], mpp: float | None = None) -> Scores:
    """Score each image that has tissue, on up to 24 patches of it."""
    finder, rows = Analyzer(analyzer.bundle, "none", device=analyzer.options.device), []
    sources = list_images(images, mpp, analyzer.options.default_mpp)
    for source in sources:
        if pairs := list(normalized_patches(analyzer, source, None, _MICRONS, _PATCHES)):
            rows.append((file_stem(source.image), _scores(finder, pairs)))
        else:
            logger.warning("%s: has too little tissue to score", source.image)
    if not rows:
        raise StainsegError(f"{images}: no tissue was found; name H&E tiles or slides")
    return Scores(rows, inputs=files_of(sources))


def _scores(finder: Analyzer, pairs: list[PatchPair]) -> dict[str, float]:
    scores, counts = [], {"nuclei_before": 0.0, "nuclei_after": 0.0}
    for before, after, pixel_size in pairs:
        first, second = finder(before, pixel_size), finder(after, pixel_size)
        counts["nuclei_before"] += first.count
        counts["nuclei_after"] += second.count
        agreement = segmentation_scores(second.labels, first.labels)
        scores.append({**structure_scores(before, after), "nuclei_f1": agreement["f1"], "nuclei_pq": agreement["pq"]})
    return {**mean_scores(scores), **counts}
