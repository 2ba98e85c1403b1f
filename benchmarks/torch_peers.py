"""Time InstanSeg's network, MONAI's HoVerNet and torchstain on one 1000² tile. peers.py starts this.

The networks have random weights, which cost what trained ones do, and their post-processing is left out.
"""

import importlib.util
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchstain
from monai.networks.nets import HoVerNet
from PIL import Image

HOVERNET_OUTPUT_PX = 164  # of each 256² patch, in its fast mode


def seconds(work: Callable[[], object]) -> float:
    work()
    started = time.process_time()
    work()
    return time.process_time() - started


def instanseg_network() -> torch.nn.Module:
    """With its training script's defaults. The file is loaded alone, as the package imports torchvision."""
    path = Path(importlib.util.find_spec("instanseg").origin).parent / "utils/models/InstanSeg_UNet.py"
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("instanseg_unet", path))
    module.__spec__.loader.exec_module(module)
    return module.InstanSeg_UNet(3, [[2, 2, 1]]).eval()


def main(image: str) -> None:
    torch.set_grad_enabled(False)
    instanseg, hovernet = instanseg_network(), HoVerNet(mode="fast", out_classes=5).eval()
    pixels = torch.from_numpy(np.array(Image.open(image))).permute(2, 0, 1)
    macenko = torchstain.normalizers.MacenkoNormalizer(backend="torch")
    timings = {
        "InstanSeg": seconds(lambda: instanseg(torch.rand(1, 3, 512, 512))) * (500 / 512) ** 2,  # at 0.5 µm/px
        "HoVerNet": seconds(lambda: hovernet(torch.rand(1, 3, 256, 256))) * (1000 / HOVERNET_OUTPUT_PX) ** 2,
        "torchstain": seconds(lambda: macenko.normalize(pixels, stains=False)),
    }
    print(json.dumps(timings))


if __name__ == "__main__":
    main(sys.argv[1])
