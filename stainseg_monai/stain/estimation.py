"""Estimate the two stains' absorbance from N×3 optical densities. Rows are unit vectors, hematoxylin first."""

import numpy as np

from stainseg_monai.stain.density import TYPICAL_STAINS, unit_rows

_FAINT = 0.15  # below this density, a pixel's hue is mostly noise
_DARK = 1.0  # above it, a pixel weighs no more: a scanner's darkest colours are its least exact
_MIN_HEMATOXYLIN_RED = 0.35
_MAX_EOSIN_RED = 0.45
_DOUBT_SPAN = 0.12
_MAX_COSINE = np.cos(np.radians(7))


def macenko_stains(density: np.ndarray) -> np.ndarray:
    """The extreme hues in the plane that holds most of the density (Macenko et al., 2009)."""
    strength = np.linalg.norm(density, axis=1)
    strong = (density / np.maximum(strength, _DARK)[:, None])[strength > _FAINT]
    if len(strong) < 20:
        return unit_rows(TYPICAL_STAINS)
    plane = np.linalg.eigh(strong.T @ strong)[1][:, [2, 1]]
    plane *= np.sign(plane[:, 0].sum())
    along, across = (strong @ plane).T
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    return _as_hematoxylin_and_eosin(np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane.T)


def vahadane_stains(density: np.ndarray, sparsity: float = 0.1, rounds: int = 200) -> np.ndarray:
    """Sparse non-negative factorization (Vahadane et al., 2016), by block coordinate descent from Macenko's."""
    density = np.maximum(density[:: max(1, len(density) // 4000)], 0)
    stains, planes = macenko_stains(density), np.ascontiguousarray(density.T)
    for _ in range(rounds):
        amounts = _sparse_amounts(planes, stains, sparsity)
        overlap, moments, before = amounts[0] @ amounts[1], amounts @ density, stains.copy()
        for stain in range(2):
            update = np.maximum(moments[stain] - overlap * stains[1 - stain], 0)
            if update.any():
                stains[stain] = update / np.sqrt(update @ update)
        if np.abs(stains - before).max() < 1e-4 or stains[0] @ stains[1] > _MAX_COSINE:
            break
    return _as_hematoxylin_and_eosin(stains)


def _sparse_amounts(planes: np.ndarray, stains: np.ndarray, sparsity: float) -> np.ndarray:
    """2×N from 3×N: the exact non-negative lasso for two unit vectors."""
    alone, cosine = stains @ planes - sparsity, stains[0] @ stains[1]
    # A stain's amount beside the other, or alone if that is less, as it is where the other's would be negative.
    return np.maximum(np.minimum((alone - cosine * alone[::-1]) / (1 - cosine**2), alone), 0)


def _as_hematoxylin_and_eosin(stains: np.ndarray) -> np.ndarray:
    """Hematoxylin absorbs more red. Where the image shows only one stain, a typical vector stands for the other."""
    stains = unit_rows(np.maximum(stains, 0))
    stains = stains[np.argsort(-stains[:, 0])]
    typical = unit_rows(TYPICAL_STAINS)
    # Gradually, or two like images on either side of a limit would get very unlike fits.
    doubt = (np.array([[_MIN_HEMATOXYLIN_RED - stains[0, 0]], [stains[1, 0] - _MAX_EOSIN_RED]]) / _DOUBT_SPAN).clip(
        0, 1
    )
    stains = unit_rows(stains + doubt * (typical - stains))
    # Hues may also spread across the line from eosin to hematoxylin, through blood, pigment or a tinted lamp.
    along_that_line = unit_rows(stains[0] - stains[1]) @ unit_rows(typical[0] - typical[1])
    return stains if stains[0] @ stains[1] <= _MAX_COSINE and along_that_line > 0.25 else typical
