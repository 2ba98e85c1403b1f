"""Between pictures (H×W×3, 0–255) and network inputs (3×H×W, 0–1)."""

import numpy as np
import torch


def to_channels(rgb: np.ndarray) -> np.ndarray:
    return np.moveaxis(rgb, -1, 0).astype(np.float32, order="C") / 255


def to_picture(image: np.ndarray | torch.Tensor) -> np.ndarray:
    channels = image.detach().float().cpu().numpy() if isinstance(image, torch.Tensor) else image
    return np.moveaxis(np.rint(channels.clip(0, 1) * 255), 0, -1).astype(np.uint8, order="C")
