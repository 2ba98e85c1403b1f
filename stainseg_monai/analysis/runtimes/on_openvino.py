"""Run a network on the CPU through OpenVINO."""

import platform
import queue
import sys
from functools import cache, partial
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from stainseg_monai.analysis.runtimes.forking import note_this_thread
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError


def _import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which reports each import over the network."""
    converter = "openvino.tools.ovc"
    if "openvino" not in sys.modules:
        sys.modules[converter] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if sys.modules.get(converter) is None:
            sys.modules.pop(converter, None)
    return openvino


@cache
def _core() -> Any:
    """One for the life of the process.

    Each Core gives its thread a new signal stack, and restores the one before when it is freed. If several are freed
    out of order, the thread is left with freed memory as its stack, and the next signal kills the process.
    """
    return _import_openvino().Core()


class OpenVinoRuntime:
    """Runs each tile on the thread that asks, with a compiled copy of the network for each of up to `workers` threads.

    Tiles in parallel waste less than threads within a layer. And as OpenVINO then starts no thread of its own, the
    runtime still works in a forked process, such as a DataLoader's worker.
    """

    def __init__(self, bundle: Bundle, exact: bool, workers: int) -> None:
        ov, core = _import_openvino(), _core()
        in_integers = not exact and platform.machine().lower() in ("x86_64", "amd64") and bundle.int8_onnx.is_file()
        export = bundle.int8_onnx if in_integers else bundle.onnx
        try:
            model = core.read_model(export.read_bytes() if export.is_file() else self._exported(bundle))
        except RuntimeError as error:
            raise StainsegError(f"{export}: damaged; delete it, and the weights will be used") from error
        self._ov, self._channels = ov, len(bundle.spec.channels)
        # OpenVINO is slow to enlarge the types' logits and to join them to the maps, so those two steps are cut off.
        self._coarse_channels = len(bundle.spec.types) if bundle.architecture["name"] == "FastNet" else 0
        if self._coarse_channels:
            maps, types = model.get_results()[0].input_value(0).get_node().input_values()
            model = ov.Model([maps, types.get_node().input_value(0)], model.get_parameters())
        steps = ov.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        steps.input().model().set_layout(ov.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
        has_bfloat = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precision = "bf16" if has_bfloat and not (exact or in_integers) else "f32"
        settings = {"INFERENCE_PRECISION_HINT": precision, "NUM_STREAMS": 0, "INFERENCE_NUM_THREADS": 1}
        self._compile = partial(core.compile_model, steps.build(), "CPU", {**settings, "ENABLE_CPU_PINNING": False})
        self.description = {"runtime": "openvino", "device": "cpu", "precision": "int8" if in_integers else precision}
        self._requests: queue.LifoQueue = queue.LifoQueue()
        for _ in range(workers):
            self._requests.put(None)  # compiled once that many threads ask at the same time
        # OpenVINO's bindings set themselves up in their first call, and deadlock if two threads make it at once.
        side = bundle.spec.stride_px
        self(np.zeros((side, side, 3), np.uint8))

    @staticmethod
    def _exported(bundle: Bundle) -> bytes:
        from stainseg_monai.networks.export import to_onnx
        from stainseg_monai.networks.loading import load_network

        return to_onnx(load_network(bundle))

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        note_this_thread()
        request = self._requests.get()
        try:
            request = request or self._compile().create_infer_request()
            maps = np.empty((self._channels, *rgb.shape[:2]), np.float32)
            fine, coarse = np.split(maps, [self._channels - self._coarse_channels])
            request.set_output_tensor(0, self._ov.Tensor(fine[None], shared_memory=True))
            outputs = request.infer(np.ascontiguousarray(rgb)[None], share_inputs=True, share_outputs=True)
            for index, plane in enumerate(coarse):
                cv2.resize(outputs[1][0, index], plane.shape[::-1], plane, interpolation=cv2.INTER_NEAREST)
            return maps
        finally:
            self._requests.put(request)
