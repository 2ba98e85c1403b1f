"""Does a generator reach the reference's colour, and keep the nuclei while it does?"""

from collections.abc import Mapping

import cv2
import numpy as np
import torch

from stainseg_monai.stain.density import SCANNER_GLASS, to_lab
from stainseg_monai.stain.glass import white_balanced
from stainseg_monai.stain.guided import GuidePixels, describe
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin
from stainseg_monai.training.data.fields import Field
from stainseg_monai.transforms.layout import to_picture

MIN_CONTRAST, MIN_STRUCTURE = 0.5, 0.8


def _grey(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)


def grey_correlation(before: np.ndarray, after: np.ndarray) -> float | None:
    """None where the first picture is too flat to tell."""
    first, second = _grey(before).ravel(), _grey(after).ravel()
    if first.std() <= 2:
        return None
    return float(np.corrcoef(first, second)[0, 1]) if second.std() else 0.0


def restaining_scores(field: Field, restained: torch.Tensor, reference: Reference) -> dict[str, float]:
    """Each is left out where the field cannot show it.

    `structure` is the correlation of grey levels before and after. `contrast` is how much darker nuclei are than the
    tissue around them, as a share of that before. `colour_gap` is the mean CIELAB distance of the guided
    method's two anchors, the colours of nuclei and of other tissue, from the reference's.
    """
    before, after = to_picture(field["image"]), to_picture(restained)
    grey, structure = [_grey(before), _grey(after)], grey_correlation(before, after)
    scores = {} if structure is None else {"structure": structure}

    label = field["label"]

    def on_labels(plane: np.ndarray) -> np.ndarray:
        return field["placement"].grid.to_image(plane)[: label.shape[0], : label.shape[1]]

    nuclei = label > 0
    is_near = cv2.dilate(nuclei.view(np.uint8), np.ones((9, 9), np.uint8)) > 0
    around = is_near & (label == 0)
    if nuclei.any() and around.any():
        darker_before, darker_after = (plane[around].mean() - plane[nuclei].mean() for plane in map(on_labels, grey))
        if darker_before > 3:
            scores["contrast"] = float(darker_after / darker_before)

    if not (sample := ColourSample.of_pixels(before[::3, ::3].reshape(-1, 3))).is_blank:
        given, colours = (on_labels(picture)[::3, ::3] for picture in (before, after))
        is_stained = is_hematoxylin_or_eosin(white_balanced(given.copy(), sample.glass))
        is_between = is_stained & ((label == 0) & ~is_near)[::3, ::3]
        pixels = GuidePixels(colours[nuclei[::3, ::3]], colours[is_between], weight=1.0)
        if len(pixels.nuclei) and (own := describe([pixels], np.maximum(sample.glass, SCANNER_GLASS))):
            anchors = (to_lab(np.stack([one["nuclei"], one["tissue"]])) for one in (own, reference.guided_description))
            scores["colour_gap"] = float(np.linalg.norm(np.subtract(*anchors), axis=1).mean())
    return scores


def rejection(scores: Mapping[str, float]) -> str | None:
    contrast, structure = scores.get("contrast", 1.0), scores.get("structure", 1.0)
    if contrast < MIN_CONTRAST:
        return f"it {'inverts' if contrast < -0.1 else 'erases'} nuclei (contrast {contrast:.2f})"
    return f"it alters structure (correlation {structure:.2f})" if structure < MIN_STRUCTURE else None
