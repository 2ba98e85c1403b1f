"""Optical density, in which stains add up."""

import cv2
import numpy as np

# Absorbance of red, green and blue by each stain (Ruifrok and Johnston, 2001), as rows.
TYPICAL_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
WHITE = np.full(3, 255.0)
SCANNER_GLASS = 240.0  # about how bright glass is on a scanned slide; generators aim at such images
_SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def to_density(rgb: np.ndarray, glass: np.ndarray | np.floating = WHITE) -> np.ndarray:
    """Natural-log absorbance of 0–255 colours against the colour of bare glass."""
    return np.log((glass + 1) / (rgb + 1.0))


def planar_density(pixels: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """The 3×N float32 densities of N×3 pixels. NumPy works through planes much faster than through rows of three."""
    return to_density(np.ascontiguousarray(pixels.T, np.float32), glass.astype(np.float32)[:, None])


def from_density(density: np.ndarray, glass: np.ndarray | np.floating = WHITE) -> np.ndarray:
    return (glass + 1) * np.exp(-density) - 1


def to_lab(density: np.ndarray) -> np.ndarray:
    """The CIELAB colours of N×3 densities on white glass."""
    rgb = from_density(density.astype(np.float32, order="C"), np.float32(255)).clip(0, 255) / 255
    return cv2.cvtColor(rgb[None], cv2.COLOR_RGB2LAB)[0]


def lab_of_colour(rgb: np.ndarray) -> np.ndarray:
    """The CIELAB of one 0–255 sRGB colour. OpenCV would first spend 60 ms on building its tables."""
    linear = np.where(rgb > 0.04045 * 255, ((rgb / 255 + 0.055) / 1.055) ** 2.4, rgb / 255 / 12.92)
    xyz = _SRGB_TO_XYZ @ linear / _SRGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def from_lab(lab: np.ndarray) -> np.ndarray:
    rgb = cv2.cvtColor(lab[None].astype(np.float32), cv2.COLOR_LAB2RGB)[0]
    return to_density(rgb.clip(0, 1) * 255, np.float32(255))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)), 1e-12)


def stain_basis(stains: np.ndarray) -> np.ndarray:
    """3×3 rows: hematoxylin, eosin, and the direction that neither explains."""
    (a, b, c), (d, e, f) = rows = stains.tolist()  # `np.cross` would take a tenth of a tile's whole fit
    return unit_rows(np.array([*rows, [b * f - c * e, c * d - a * f, a * e - b * d]]))


def quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """The values at these shares of the sorted last axis. On a small sample, `np.quantile` is five times as slow."""
    sortable = values.astype(np.int32) if values.itemsize < 4 else values  # with AVX2, only these sort fast
    return np.sort(sortable)[..., [round(share * (values.shape[-1] - 1)) for share in shares]]
