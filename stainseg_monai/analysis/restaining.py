"""Apply a generator's restaining, made at the network's spacing, to pixels at the input's."""

import cv2
import numpy as np

from stainseg_monai.nuclei.grid import ModelGrid
from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.tissue import away_from_glass


def restain_in_place(
    rgb: np.ndarray,
    model_rgb: np.ndarray,
    generated: np.ndarray,
    tissue: np.ndarray,
    glass: np.ndarray,
    grid: ModelGrid,
) -> None:
    """Add the generator's change, resampled, so that the input's fine detail stays. Glass is left as it is.

    `generated` is 3×H×W from 0 to 1; `tissue` has a flag for each cell of the grid.
    """
    near_tissue = cv2.dilate(tissue.astype(np.float32), np.ones((3, 3), np.uint8))
    weight_by_level = away_from_glass(to_density(np.arange(256)[:, None, None], glass)).astype(np.float32)
    red, green, blue = cv2.split(cv2.LUT(model_rgb, weight_by_level))
    weight = cv2.max(cv2.max(red, green), blue) * cv2.resize(near_tissue, model_rgb.shape[1::-1])
    change = cv2.merge(
        [(plane.clip(0, 1) * 255 - model_rgb[..., index]) * weight for index, plane in enumerate(generated)]
    )
    rgb[:] = cv2.add(rgb, grid.to_image(change)[: rgb.shape[0], : rgb.shape[1]], dtype=cv2.CV_8U)
