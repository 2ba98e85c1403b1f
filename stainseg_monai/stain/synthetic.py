"""Synthetic tissue with known nuclei, for the demo and for tests. It is no substitute for real slides."""

import cv2
import numpy as np

from stainseg_monai.stain.density import from_density, unit_rows

STAINS = np.array([[0.60, 0.74, 0.30], [0.13, 0.93, 0.34]])
_GLASS = np.array([244.0, 243.0, 245.0])


def synthetic_tissue(
    height: int, width: int, mpp: float = 0.5, seed: int = 0, glass: float = 0.0, stains: np.ndarray = STAINS
) -> tuple[np.ndarray, np.ndarray]:
    """H×W×3 uint8 pixels and their int32 labels; `glass` is the share of the area left bare."""
    random = np.random.default_rng(seed)

    def clouds(microns: float) -> np.ndarray:
        coarse = random.standard_normal((int(height * mpp / microns) + 2, int(width * mpp / microns) + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    relief = clouds(max(height, width) * mpp / 3) + 0.15 * clouds(40)
    tissue = relief >= np.quantile(relief, glass)
    labels = _scatter_nuclei(tissue, crowding=clouds(150), mpp=mpp, random=random)
    darkness = np.append(0, random.uniform(0.9, 1.5, labels.max())).astype(np.float32)[labels]
    hematoxylin = darkness * (1 + 0.13 * clouds(1)) + 0.08 * tissue
    eosin = (0.5 + 0.1 * clouds(2) + 0.1 * clouds(12)).clip(0.1) * np.where(labels > 0, 0.5, tissue)
    amounts = cv2.GaussianBlur(np.dstack([hematoxylin, eosin]).astype(np.float32), (0, 0), 0.3 / mpp)
    rgb = from_density(amounts @ unit_rows(stains), _GLASS) + random.standard_normal((height, width, 1), np.float32)
    return np.rint(rgb).clip(0, 255).astype(np.uint8), labels


def _scatter_nuclei(tissue: np.ndarray, crowding: np.ndarray, mpp: float, random: np.random.Generator) -> np.ndarray:
    """Ellipses on a jittered grid, near enough that some touch."""
    labels = np.zeros(tissue.shape, np.int32)
    step = 10.5 / mpp
    grid = np.mgrid[step / 2 : tissue.shape[0] : step, step / 2 : tissue.shape[1] : step].reshape(2, -1).T
    centres = (grid + random.uniform(-0.2, 0.2, grid.shape) * step).clip(0, np.array(tissue.shape) - 1).astype(int)
    chance = (0.45 + 0.25 * crowding[*centres.T]) * tissue[*centres.T]
    for number, (y, x) in enumerate(centres[random.random(len(centres)) < chance].tolist(), start=1):
        axes = random.uniform(6.5, 10) / mpp, random.uniform(5, 7) / mpp
        cv2.ellipse(labels, ((x, y), axes, random.uniform(0, 180)), number, thickness=-1)
    return labels
