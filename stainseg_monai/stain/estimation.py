"""Estimate the two stains' absorbance from N×3 optical densities. Rows are unit vectors, hematoxylin first."""

import math

import numpy as np

from stainseg_monai.stain.density import TYPICAL_STAINS, quantiles, unit_rows

_FAINT = 0.15  # below this density, a pixel's hue is mostly noise
_DARK = 1.0  # above it, a pixel weighs no more: a scanner's darkest colours are its least exact
_MIN_HEMATOXYLIN_RED = 0.35
_MAX_EOSIN_RED = 0.45
_DOUBT_SPAN = 0.12
_MAX_COSINE = np.cos(np.radians(7))
_CONVERGED = 5e-4
_TYPICAL = unit_rows(TYPICAL_STAINS)
_TYPICAL_LINE = unit_rows(_TYPICAL[0] - _TYPICAL[1])


def macenko_stains(density: np.ndarray) -> np.ndarray:
    """The extreme hues in the plane that holds most of the density (Macenko et al., 2009)."""
    planes = density.T
    strength = np.sqrt((planes * planes).sum(axis=0))
    strong = (planes / np.maximum(strength, _DARK)).compress(strength > _FAINT, axis=1)
    if strong.shape[1] < 20:
        return _TYPICAL
    plane = np.linalg.eigh((strong @ strong.T).astype(np.float64))[1][:, [2, 1]]
    plane *= np.sign(plane[:, 0].sum())
    along, across = plane.T.astype(strong.dtype) @ strong
    angles = quantiles(np.arctan2(across, along), 0.01, 0.99)
    return _as_hematoxylin_and_eosin(np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane.T)


def vahadane_stains(density: np.ndarray, sparsity: float = 0.1, rounds: int = 60) -> np.ndarray:
    """Sparse non-negative factorization (Vahadane et al., 2016), by block coordinate descent from Macenko's."""
    planes = np.maximum(density[:: max(2, len(density) // 4000)].T, 0, dtype=np.float64, order="C")
    stains, previous = macenko_stains(planes.T), None
    for _ in range(rounds):
        updated = _updated(stains, planes, sparsity)
        step = (updated - stains).ravel()
        if np.abs(step).max() < _CONVERGED or updated[0] @ updated[1] > _MAX_COSINE:
            break
        stains = updated
        # Plain descent creeps along a valley. The last two steps tell how far it would go (Anderson acceleration).
        if previous and (turn := step - previous[1]) @ step < 0:
            stains = unit_rows(
                np.maximum(updated + min(-(turn @ step) / (turn @ turn), 4) * (updated - previous[0]), 0)
            )
        previous = updated, step
    return _as_hematoxylin_and_eosin(updated)


def _updated(stains: np.ndarray, planes: np.ndarray, sparsity: float) -> np.ndarray:
    """One round of descent: the best amounts for these stains, and then the best stains for those amounts."""
    amounts, stains = _sparse_amounts(planes, stains, sparsity), stains.copy()
    overlap, moments = amounts[0] @ amounts[1], amounts @ planes.T
    for stain in range(2):
        update = np.maximum(moments[stain] - overlap * stains[1 - stain], 0)
        if length := math.sqrt(update @ update):
            stains[stain] = update / length
    return stains


def _sparse_amounts(planes: np.ndarray, stains: np.ndarray, sparsity: float) -> np.ndarray:
    """2×N from 3×N: the exact non-negative lasso for two unit vectors."""
    alone, cosine = stains @ planes - sparsity, stains[0] @ stains[1]
    # A stain's amount beside the other, or alone if that is less, as it is where the other's would be negative.
    return np.maximum(np.minimum((alone - cosine * alone[::-1]) / (1 - cosine**2), alone), 0)


def _as_hematoxylin_and_eosin(stains: np.ndarray) -> np.ndarray:
    """Hematoxylin absorbs more red. Where the image shows only one stain, a typical vector stands for the other."""
    stains = unit_rows(np.maximum(stains, 0))
    stains = stains[np.argsort(-stains[:, 0])]
    # Gradually, or two like images on either side of a limit would get very unlike fits.
    doubt = (np.array([[_MIN_HEMATOXYLIN_RED - stains[0, 0]], [stains[1, 0] - _MAX_EOSIN_RED]]) / _DOUBT_SPAN).clip(
        0, 1
    )
    stains = unit_rows(stains + doubt * (_TYPICAL - stains))
    # Hues may also spread across the line from eosin to hematoxylin, through blood, pigment or a tinted lamp.
    along_that_line = unit_rows(stains[0] - stains[1]) @ _TYPICAL_LINE
    return stains if stains[0] @ stains[1] <= _MAX_COSINE and along_that_line > 0.25 else _TYPICAL
