"""Nuclei from the instance ids or the mask in which a user's own postprocessing ends."""

from typing import Any

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.grid import CELL
from stainseg_monai.core.model_spec import ModelSpec
from stainseg_monai.nuclei.decoder import Placement
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.outlines import trace
from stainseg_monai.nuclei.targets import CENTRE
from stainseg_monai.transforms.layout import to_array
from stainseg_monai.transforms.model_grid import maps_of


def nuclei_of_labels(pred: Any, maps: np.ndarray, spec: ModelSpec, placement: Placement, is_decoded: bool) -> Nuclei:
    """Trace `pred`, and give each nucleus the confidence and type that `maps` hold at its centroid.

    Args:
        pred: 1×H×W instance ids, or a mask of 0 and 1, whose connected parts are the nuclei.
        maps: the network's output.
        spec: names the channels of `maps`.
        placement: where the tile lies.
        is_decoded: whether `DecodeNucleid` came before. Then `pred` has the image's pixels and only this tile's nuclei.
            Otherwise it has the network's, and nuclei centred outside the tile's interior are left to its neighbours.
    """
    if pred.ndim != 3 or len(pred) != 1:
        raise StainsegError(f"postprocessing must end in 1×H×W instance ids or a mask, not {tuple(pred.shape)}")
    grid, window = placement.grid, placement.window
    ids = to_array(pred)[0] if is_decoded else grid.labels_to_image(maps_of(pred, placement)[0])
    ids = ids[: window.height, : window.width].astype(np.int32)
    if ids.max() <= 0:
        return Nuclei.none()
    if ids.max() == 1:
        ids = cv2.connectedComponents((ids > 0).view(np.uint8), connectivity=4)[1]
    nuclei = trace(np.pad(ids.clip(0), 1))[0]
    x, y = nuclei.centroids
    values = maps[:, (y * CELL // grid.y).astype(np.intp), (x * CELL // grid.x).astype(np.intp)].astype(np.float64)
    nuclei = nuclei.with_attributes(confidence=1 / (1 + np.exp(-values[CENTRE])))
    if spec.types:
        odds = np.exp(values[spec.type_channels] - values[spec.type_channels].max(axis=0))
        nuclei = nuclei.with_attributes(type=odds.argmax(axis=0), type_confidence=1 / odds.sum(axis=0))
    if not is_decoded:
        left, top, right, bottom = placement.interior or window
        x, y = x + window.left, y + window.top
        nuclei = nuclei.chosen((x >= left) & (x < right) & (y >= top) & (y < bottom))
    return nuclei.shifted(window.left, window.top)
