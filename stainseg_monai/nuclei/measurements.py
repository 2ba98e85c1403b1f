"""Each nucleus's place and shape."""

import numpy as np

from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.nuclei.instances import Nuclei

Table = dict[str, np.ndarray]


def measure_shapes(nuclei: Nuclei, pixel_size: PixelSize) -> Table:
    """Centres in level-0 pixels and sizes in µm. The axes are those of the ellipse with the same second moments."""
    nucleus, y, x, length = nuclei.runs.T

    def mean(per_run: np.ndarray) -> np.ndarray:
        return np.bincount(nucleus, per_run * length, len(nuclei)) / nuclei.pixel_counts

    run_x, run_y = x + length / 2, y + 0.5
    centre_x, centre_y = nuclei.centroids
    dx, dy = (run_x - centre_x[nucleus]) * pixel_size.x, (run_y - centre_y[nucleus]) * pixel_size.y
    xx, yy = mean(dx**2 + (length * pixel_size.x) ** 2 / 12), mean(dy**2 + pixel_size.y**2 / 12)
    middle, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, mean(dx * dy))

    following = np.arange(1, len(nuclei.vertices) + 1)
    following[nuclei.ring_starts + nuclei.ring_sizes - 1] = nuclei.ring_starts
    sides = np.hypot(*((nuclei.vertices[following] - nuclei.vertices) * pixel_size).T)
    return {
        "x_px": centre_x,
        "y_px": centre_y,
        "area_um2": nuclei.pixel_counts * pixel_size.area,
        "perimeter_um": np.add.reduceat(sides, nuclei.ring_starts),
        "major_axis_um": 4 * np.sqrt(middle + half_gap),
        "minor_axis_um": 4 * np.sqrt(middle - half_gap),
        "eccentricity": np.sqrt(2 * half_gap / (middle + half_gap)),
    }
