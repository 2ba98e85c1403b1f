"""Run a network through PyTorch, which is how CUDA devices are used."""

import threading
from concurrent.futures import Future
from contextlib import nullcontext

import numpy as np
import torch

from stainseg_monai.networks.precision import full_float32, pick_device

_BATCH_PIXELS = 6_000_000


class TorchRuntime:
    """Other workers read, decode and write while one infers, and the tiles that pile up meanwhile form a batch."""

    def __init__(self, network: torch.nn.Module, device: str, exact: bool) -> None:
        self._device, self._exact = pick_device(device), exact
        self._dtype = torch.float16 if self._device.type == "cuda" and not exact else torch.float32
        self._network = network.eval().to(self._device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._lock = threading.Lock()
        self._waiting: dict[Future[np.ndarray], np.ndarray] = {}
        precision = "f16" if self._dtype == torch.float16 else "f32"
        self.description = {"runtime": "torch", "device": str(self._device), "precision": precision}

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        maps: Future[np.ndarray] = Future()
        self._waiting[maps] = rgb
        with self._lock:
            if not maps.done():
                alike = [other for other, tile in list(self._waiting.items()) if tile.shape == rgb.shape]
                batch = list(dict.fromkeys([maps, *alike]))[: max(1, _BATCH_PIXELS // rgb[..., 0].size)]
                try:
                    for future, result in zip(batch, self._infer([self._waiting[key] for key in batch]), strict=True):
                        future.set_result(result)
                finally:  # after a fault, the others try for themselves
                    for future in {maps, *filter(Future.done, batch)}:
                        del self._waiting[future]
        return maps.result()

    def _infer(self, tiles: list[np.ndarray]) -> np.ndarray:
        with torch.inference_mode(), full_float32() if self._exact else nullcontext():
            images = torch.from_numpy(np.stack(tiles)).to(self._device).permute(0, 3, 1, 2).to(self._dtype) / 255
            return self._network(images).float().contiguous().cpu().numpy()
