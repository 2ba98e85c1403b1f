"""Fit a type head to stored features, and put it on an export whose outlines must not change."""

import copy

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.utils import Extractor
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

_STEPS, _BATCH, _LEARNING_RATE, _WEIGHT_DECAY, _DROPOUT = 300, 128, 0.01, 0.1, 0.1


def log_probabilities(head: nn.Sequential, features: torch.Tensor) -> torch.Tensor:
    """N×K from N×C×P features. As in the decoder, a nucleus has the mean of its pixels' probabilities."""
    logits = head[:2](features.float()[..., None].contiguous(memory_format=torch.channels_last))[..., 0]
    return logits.log_softmax(dim=1).logsumexp(dim=2) - np.log(features.shape[2])


def fit_head(start: nn.Sequential, features: torch.Tensor, classes: np.ndarray) -> nn.Sequential:
    """A copy of the head `start`, trained on N×V×C×P `features`. Every class counts alike, however often it occurs."""
    head, random = copy.deepcopy(start).cpu().eval().requires_grad_(True), torch.Generator().manual_seed(0)
    wanted = torch.from_numpy(classes)
    draws = torch.multinomial(1 / torch.bincount(wanted)[wanted], _STEPS * _BATCH, True, generator=random)
    optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _STEPS)
    for chosen in draws.split(_BATCH):
        batch = features[chosen, torch.randint(features.shape[1], (_BATCH,), generator=random)]
        kept = torch.rand((*batch.shape[:2], 1), generator=random) >= _DROPOUT
        optimizer.zero_grad()
        nn.functional.nll_loss(log_probabilities(head, batch * kept / (1 - _DROPOUT)), wanted[chosen]).backward()
        optimizer.step()
        schedule.step()
    return head.requires_grad_(False)


def with_head(export: bytes, head: nn.Sequential) -> bytes:
    """The fast network's ONNX `export`, with this type head in place of any that it has.

    An integer export cannot be made again with the same rounding, so its own layers are kept and the head is joined to
    them, in floating point. The nuclei maps come from the pixel shuffle, and the head reads what the last 1×1
    convolution before that reads.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(export))
    nodes = list(model.graph.node)
    shuffle = next(node for node in nodes if node.op_type == "DepthToSpace")
    pointwise = [node for node in nodes[: nodes.index(shuffle)] if _kernel(node) == [1, 1]]
    maps, features = shuffle.output[0], pointwise[-1].input[0]
    trunk = Extractor(model).extract_model(["image"], [maps, features])
    graph = trunk.graph
    for node in graph.node:  # an export without types calls its maps `pred`
        node.output[:] = ["nuclei_maps" if name == maps else name for name in node.output]

    hidden, last = fuse_conv_bn_eval(*head[0][:2]), head[1]  # type: ignore[index]
    scale = head[2].scale_factor
    constants = {"hidden": hidden.weight, "hidden_bias": hidden.bias, "last": last.weight, "last_bias": last.bias}
    constants["scales"] = torch.tensor([1, 1, scale, scale])
    graph.initializer.extend(
        numpy_helper.from_array(tensor.detach().contiguous().numpy(), f"types.{name}")
        for name, tensor in constants.items()
    )
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    graph.node.extend(
        [
            helper.make_node("Conv", [features, "types.hidden", "types.hidden_bias"], ["types.0"]),
            helper.make_node("Relu", ["types.0"], ["types.1"]),
            helper.make_node("Conv", ["types.1", "types.last", "types.last_bias"], ["types.2"]),
            helper.make_node("Resize", ["types.2", "", "types.scales"], ["types.3"], **nearest),  # type: ignore[arg-type]
            helper.make_node("Concat", ["nuclei_maps", "types.3"], ["pred"], axis=1),
        ]
    )
    del graph.output[:], graph.value_info[:]
    graph.output.append(
        helper.make_tensor_value_info("pred", onnx.TensorProto.FLOAT, ["batch", None, "height", "width"])
    )
    return trunk.SerializeToString()


def _kernel(node: onnx.NodeProto) -> list[int] | None:
    sizes = [list(attribute.ints) for attribute in node.attribute if attribute.name == "kernel_shape"]
    return sizes[0] if node.op_type == "Conv" and sizes else None
