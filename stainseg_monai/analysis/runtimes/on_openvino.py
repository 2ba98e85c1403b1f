"""Run a network on the CPU through OpenVINO."""

import platform
import queue
import sys
from types import ModuleType

import numpy as np

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.model_spec import ModelSpec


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
        side = ModelSpec.from_metadata(bundle.metadata, bundle.architecture).stride_px
        self(np.zeros((side, side, 3), np.uint8))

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
