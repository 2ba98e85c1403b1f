"""`stainseg attention`: a network's attention, drawn over a tile."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from stainseg_monai.core.atomic import whole_file
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import file_stem
from stainseg_monai.networks.attention import attention_maps
from stainseg_monai.networks.loading import load_network
from stainseg_monai.transforms import LoadTiled, ToModelGridd

_MAX_MODEL_PIXELS = 2048**2


def draw_attention(path: Path, output_dir: Path, model: str, mpp: float | None) -> list[Path]:
    """One PNG a layer, each stretched over its own range."""
    bundle, tile = Bundle.find(model), LoadTiled(mpp)({"image": path})
    rgb, model_mpp = tile["image"], bundle.settings["mpp"]
    if rgb[..., 0].size * tile["pixel_size"].area > _MAX_MODEL_PIXELS * model_mpp**2:
        raise StainsegError(f"{path}: heat maps are for tiles of up to about 1 mm²; crop it")
    item = ToModelGridd(model_mpp)(tile)
    if not (maps := attention_maps(load_network(bundle), item["image"])):
        raise StainsegError(f"{model}: this network has no attention; use --model teacher or student")
    files = []
    for name, coarse in maps.items():
        plane = item["placement"]["grid"].to_image(cv2.resize(coarse.numpy(), item["image"].shape[:0:-1]))
        levels = cv2.normalize(plane[: rgb.shape[0], : rgb.shape[1]], None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        heat = np.ascontiguousarray(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1])
        files.append(output_dir / f"{file_stem(path)}_{name}.png")
        with whole_file(files[-1]) as scratch:
            Image.fromarray(cv2.addWeighted(rgb, 0.5, heat, 0.5, 0)).save(scratch)
    return files
