"""An image of the training corpus, with whatever labels its set provides."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sample:
    """`ids` and `types` are H×W, like `rgb`.

    Args:
        set_name: the data set that the image belongs to.
        rgb: H×W×3 uint8.
        mpp: µm per pixel.
        ids: instance ids from 1, with 0 for background and -1 where nothing was annotated. None without outlines.
        types: for each pixel, 1 + the index of its type, or 0 if that is unknown. None without types.
        has_points: whether `types` marks each nucleus by a small disc at its centre.
    """

    set_name: str
    rgb: np.ndarray
    mpp: float
    ids: np.ndarray | None = None
    types: np.ndarray | None = None
    has_points: bool = False
