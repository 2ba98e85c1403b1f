"""Run a bundle's network on the fastest runtime at hand: H×W×3 uint8 in, C×H×W float32 out, from any thread."""

import ctypes
import platform
import queue
import sys
import threading
from concurrent.futures import Future
from types import ModuleType
from typing import Protocol

import cv2
import numpy as np

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.grid import CELL
from stainseg_monai.core.memory import keep_freed_memory
from stainseg_monai.nuclei.targets import OFFSET_X, OFFSET_Y

_BATCH_PIXELS = 6_000_000
_OPENING = threading.Lock()  # for the import and the first call, should several analyzers start at once


class Runtime(Protocol):
    description: dict[str, str]

    def __call__(self, rgb: np.ndarray) -> np.ndarray: ...


def open_runtime(bundle: Bundle, device: str, exact: bool, workers: int) -> Runtime:
    """`exact` keeps float32 where a shorter format would be faster."""
    keep_freed_memory()
    cv2.setNumThreads(1)  # tiles already run in parallel, and OpenCV's own threads mostly spin
    if device == "cpu" or (device == "auto" and not _has_cuda()):
        with _OPENING:
            return OpenVinoRuntime(bundle, exact, workers)
    return TorchRuntime(bundle, device, exact)


class EveryWayRound:
    """The mean of a runtime's maps over the image's eight turns and flips."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.description = runtime, runtime.description

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        across = self._over_flips(np.ascontiguousarray(rgb.transpose(1, 0, 2))).transpose(0, 2, 1)
        across[[OFFSET_X, OFFSET_Y]] = across[[OFFSET_Y, OFFSET_X]]
        return np.ascontiguousarray((self._over_flips(rgb) + across) / 8)

    def _over_flips(self, rgb: np.ndarray) -> np.ndarray:
        total = self._runtime(rgb)
        for down, right in ((1, -1), (-1, 1), (-1, -1)):
            maps = self._runtime(cv2.flip(rgb, -1 if down == right else int(right < 0)))[:, ::down, ::right]
            maps[OFFSET_X] *= right
            maps[OFFSET_Y] *= down
            total += maps
        return total


def _has_cuda() -> bool:
    # Importing PyTorch takes longer than analysing a tile, so look for the driver first.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def _import_openvino() -> ModuleType:
    """Import it without its model converter, which reports each import over the network."""
    converter = "openvino.tools.ovc"
    if "openvino" not in sys.modules:
        sys.modules[converter] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if sys.modules.get(converter) is None:
            sys.modules.pop(converter, None)
    return openvino


class OpenVinoRuntime:
    """One single-threaded stream for each worker: tiles in parallel waste less than threads within a layer."""

    def __init__(self, bundle: Bundle, exact: bool, workers: int) -> None:
        ov = _import_openvino()
        core = ov.Core()
        in_integers = not exact and platform.machine().lower() in ("x86_64", "amd64") and bundle.int8_onnx.is_file()
        export = bundle.int8_onnx if in_integers else bundle.onnx
        try:
            model = core.read_model(export.read_bytes() if export.is_file() else self._exported(bundle))
        except RuntimeError as error:
            raise StainsegError(f"{export}: damaged; delete it, and the weights will be used") from error
        steps = ov.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        steps.input().model().set_layout(ov.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
        has_bfloat = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precision = "bf16" if has_bfloat and not (exact or in_integers) else "f32"
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "NUM_STREAMS": workers,
            "INFERENCE_NUM_THREADS": workers,
            "ENABLE_CPU_PINNING": False,
        }
        compiled = core.compile_model(steps.build(), "CPU", settings)
        self.description = {"runtime": "openvino", "device": "cpu", "precision": "int8" if in_integers else precision}
        self._requests: queue.LifoQueue = queue.LifoQueue()
        for _ in range(workers):
            self._requests.put(compiled.create_infer_request())
        # OpenVINO's bindings set themselves up in their first call, and deadlock if two threads make it at once.
        self(np.zeros((CELL, CELL, 3), np.uint8))

    @staticmethod
    def _exported(bundle: Bundle) -> bytes:
        from stainseg_monai.networks.export import to_onnx
        from stainseg_monai.networks.loading import load_network

        return to_onnx(load_network(bundle))

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        request = self._requests.get()
        try:
            return request.infer(np.ascontiguousarray(rgb)[None])[0][0]
        finally:
            self._requests.put(request)


class TorchRuntime:
    """For CUDA. Other workers read, decode and write while one infers, and tiles that pile up form a batch."""

    def __init__(self, bundle: Bundle, device: str, exact: bool) -> None:
        import torch

        from stainseg_monai.networks.loading import load_network
        from stainseg_monai.networks.precision import pick_device

        self._device = pick_device(device)
        self._dtype = torch.float16 if self._device.type == "cuda" and not exact else torch.float32
        self._network = load_network(bundle).to(self._device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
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
        import torch

        with torch.inference_mode():
            images = torch.from_numpy(np.stack(tiles)).to(self._device).permute(0, 3, 1, 2).to(self._dtype) / 255
            return self._network(images).float().contiguous().cpu().numpy()
