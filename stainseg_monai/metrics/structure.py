"""Scores for what a normalizer must keep, between an 8-bit RGB image and its restained version."""

import cv2
import numpy as np

_WINDOW = (7, 7)
_FLAT = (0.03 * 255) ** 2 / 2  # SSIM's constant, under which a variance counts as none


def _grey(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.float32).mean(axis=2)


def _slopes(grey: np.ndarray) -> np.ndarray:
    return cv2.magnitude(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))


def structure_scores(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """All three are 1 where nothing changed.

    `edges` is the correlation of the Sobel magnitudes, and `sharpness` the ratio of their means. `structure` is SSIM's
    structure term, which ignores brightness and contrast.
    """
    first, second = _grey(before), _grey(after)
    slopes = np.stack([_slopes(first).ravel(), _slopes(second).ravel()]).astype(np.float64)
    spread = np.cov(slopes, bias=True)

    def covariance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return cv2.blur(one * other, _WINDOW) - cv2.blur(one, _WINDOW) * cv2.blur(other, _WINDOW)

    deviations = np.sqrt(covariance(first, first).clip(0) * covariance(second, second).clip(0))
    return {
        "edges": float((spread[0, 1] + 1e-9) / (np.sqrt(spread[0, 0] * spread[1, 1]) + 1e-9)),
        "sharpness": float((slopes[1].mean() + 1e-9) / (slopes[0].mean() + 1e-9)),
        "structure": float(np.mean((covariance(first, second) + _FLAT) / (deviations + _FLAT))),
    }
