"""The fast network in 8-bit integers, which processors multiply about twice as fast as bfloat16."""

import copy
import operator

import torch
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

_CLIPPED_SHARE = 2e-5


class _Rounded(nn.Module):
    """Rounds a tensor to 256 levels. Its first call sets their range."""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.levels = 0.0, (0, 255)

    def forward(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self.scale:
            sizes = tensor.abs().flatten()
            self.levels = (0, 255) if tensor.min() >= 0 else (-128, 127)
            self.scale = max(float(sizes.topk(1 + int(_CLIPPED_SHARE * len(sizes))).values[-1]), 1e-3) / self.levels[1]
        return torch.fake_quantize_per_tensor_affine(tensor, self.scale, 0, *self.levels)


class _RoundedKernel(nn.Module):
    def __init__(self, kernel: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("scales", kernel.detach().abs().amax(dim=(1, 2, 3)).clamp(min=1e-6) / 127)
        self.register_buffer("zeros", torch.zeros(len(kernel), dtype=torch.int32))

    def forward(self, kernel: torch.Tensor) -> torch.Tensor:
        return torch.fake_quantize_per_channel_affine(kernel, self.scales, self.zeros, 0, -128, 127)  # type: ignore[arg-type]


def quantized(network: nn.Module, images: torch.Tensor) -> nn.Module:
    """A copy that rounds as integer arithmetic would, with ranges that suit `images`. Its ONNX form runs in integers.

    The first layer stays as it is: it is cheap, and rounding there would blur faint colours.
    """
    traced: fx.GraphModule = fuse(copy.deepcopy(network).cpu().eval().requires_grad_(False))  # type: ignore[assignment]

    def is_layer(node: fx.Node, kind: type) -> bool:
        return node.op == "call_module" and isinstance(traced.get_submodule(str(node.target)), kind)

    nodes = list(traced.graph.nodes)
    for node in [node for node in nodes if is_layer(node, nn.Conv2d)][1:]:
        layer = traced.get_submodule(node.target)
        nn.utils.parametrize.register_parametrization(layer, "weight", _RoundedKernel(layer.weight))  # type: ignore[arg-type]
    for node in nodes:
        is_rectified = node.target is torch.relu or is_layer(node, nn.ReLU)
        is_joined = node.target is operator.add and any(is_layer(user, nn.Conv2d) for user in node.users)
        if is_rectified or is_joined or any(is_layer(user, nn.Upsample) for user in node.users):
            traced.add_submodule(f"round_{node.name}", _Rounded())
            with traced.graph.inserting_after(node):
                rounded = traced.graph.call_module(f"round_{node.name}", (node,))
            node.replace_all_uses_with(rounded, lambda user, rounded=rounded: user is not rounded)  # type: ignore[misc]
    traced.recompile()
    traced(images)
    return traced
