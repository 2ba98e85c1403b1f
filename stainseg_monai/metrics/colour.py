"""Scores for one 8-bit RGB image against an aligned target."""

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError

_WINDOW = 7
_STRIP_PIXELS = 2**15  # SSIM's many float64 arrays then stay in the processor's cache, whatever the image's size


def colour_scores(image: np.ndarray, target: np.ndarray) -> dict[str, float]:
    """RMSE in grey levels, PSNR in dB (infinite for equal images), and SSIM."""
    if image.shape != target.shape:
        raise StainsegError(f"the image has shape {image.shape} but its target has {target.shape}; give aligned pairs")
    if min(image.shape[:2]) < _WINDOW:
        raise StainsegError(f"SSIM needs at least {_WINDOW}×{_WINDOW} pixels; give a larger image")
    rmse = float(cv2.norm(image, target, cv2.NORM_L2) / np.sqrt(image.size))
    psnr = float(20 * np.log10(255 / rmse)) if rmse else float("inf")
    return {"rmse": rmse, "psnr": psnr, "ssim": _ssim(image, target)}


def _ssim(image: np.ndarray, target: np.ndarray) -> float:
    """Wang et al. (2004) over every whole 7×7 window of each channel, with sample variances."""
    rows, overlap = max(_STRIP_PIXELS // image.shape[1], 32), _WINDOW - 1
    strips = [slice(top, top + rows + overlap) for top in range(0, len(image) - overlap, rows)]
    means = [_mean_ssim(image[strip].astype(np.float64), target[strip].astype(np.float64)) for strip in strips]
    return float(np.average(means, weights=[len(image[strip]) - overlap for strip in strips]))


def _mean_ssim(first: np.ndarray, second: np.ndarray) -> float:
    margin = _WINDOW // 2

    def local_mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, (_WINDOW, _WINDOW))[margin:-margin, margin:-margin]

    mean_first, mean_second = local_mean(first), local_mean(second)
    product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    unbiased = _WINDOW**2 / (_WINDOW**2 - 1)
    covariance = unbiased * (local_mean(first * second) - product)
    variances = unbiased * (local_mean(first**2 + second**2) - squares)
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return float(np.mean((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))))
