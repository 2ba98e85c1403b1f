"""Where a network looks: its gates' coefficients, and the attention that each place receives."""

from functools import partial

import torch
from torch import nn

from stainseg_monai.networks.transformer import WindowTransformer
from stainseg_monai.networks.unet import AttentionGate


def attention_maps(network: nn.Module, image: torch.Tensor) -> dict[str, torch.Tensor]:
    """For a 3×H×W image, a coarser map from each gate and each transformer's last layer, by the layer's name."""
    maps: dict[str, torch.Tensor] = {}

    def from_gate(name: str, *call: torch.Tensor) -> None:
        maps[name] = call[-1][0, 0]

    def from_transformer(name: str, *call: torch.Tensor) -> None:
        maps[name] = call[-1].mean(dim=(1, 2))  # windows × tokens

    def join_windows(name: str, transformer: WindowTransformer, _: object, output: torch.Tensor) -> None:
        side, (height, width) = transformer.side, output.shape[2:]
        windows = maps[name].reshape(-1, -(-width // side), side, side)
        maps[name] = windows.transpose(1, 2).flatten(2).flatten(0, 1)[:height, :width]

    hooks = []
    for name, module in network.named_modules():
        if isinstance(module, AttentionGate):
            _, decoder, _, _, level, _ = name.split(".")
            hooks.append(module.attention.register_forward_hook(partial(from_gate, f"{decoder}_gate_{level}")))
        elif isinstance(module, WindowTransformer):
            softmax = module.layers[-1].get_submodule("attention")
            hooks.append(softmax.register_forward_hook(partial(from_transformer, "transformer")))
            hooks.append(module.register_forward_hook(partial(join_windows, "transformer")))
    try:
        with torch.no_grad():
            network(image[None])
    finally:
        for hook in hooks:
            hook.remove()
    return maps
