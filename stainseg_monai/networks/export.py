"""The ONNX form of a network that the CPU runtime loads."""

import copy
import io
import warnings

import torch
from torch import nn


def to_onnx(network: nn.Module) -> bytes:
    """Export with any batch size, height and width."""
    buffer = io.BytesIO()
    axes = {0: "batch", 2: "height", 3: "width"}
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a tenth of the time of the newer one, and records no source paths.
        torch.onnx.export(
            copy.deepcopy(network).cpu().to(memory_format=torch.contiguous_format).eval(),  # type: ignore[call-overload]
            (torch.zeros(1, 3, 128, 192),),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["pred"],
            dynamic_axes={"image": axes, "pred": axes},
            dynamo=False,
        )
    return buffer.getvalue()
