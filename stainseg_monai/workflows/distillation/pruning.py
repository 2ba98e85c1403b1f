"""Start a narrow fast network from a wider one, by keeping the channels that matter most."""

from collections import defaultdict

import torch
from torch import fx, nn

from stainseg_monai.networks.models import FastNet


def take_channels(narrow: FastNet, wide: FastNet) -> None:
    """Fill `narrow` from `wide`, which has the same layers and types. It needs training to recover afterwards.

    A channel matters by its scale in the batch norms that write it, times the size of the kernels that read it.
    """
    written, read = _channel_groups(wide)
    scales: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros(()))
    uses: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros(()))
    for name, group in written.items():
        layer = wide.get_submodule(name)
        if isinstance(layer, nn.BatchNorm2d):
            scales[group] = scales[group] + layer.weight.detach().abs()
        elif isinstance(layer, nn.Conv2d):
            sizes = layer.weight.detach().square().sum((0, 2, 3))
            uses[read[name]] = uses[read[name]] + (sizes / sizes.sum()).sqrt()

    def kept(tensor: torch.Tensor, axis: int, group: str, count: int) -> torch.Tensor:
        if tensor.shape[axis] == count:
            return tensor
        return tensor.index_select(axis, (scales[group] * uses[group]).topk(count).indices)

    weights = wide.state_dict()
    for name, own in narrow.state_dict().items():
        layer_name, tensor = name.rpartition(".")[0], weights[name]
        for axis, groups in enumerate((written, read)[: own.ndim]):
            tensor = kept(tensor, axis, groups[layer_name], own.shape[axis])
        own.copy_(tensor)


def _channel_groups(network: nn.Module) -> tuple[dict[str, str], dict[str, str]]:
    """For each layer, a name for the channels that it writes and for those that it reads.

    Each convolution makes new channels, and a sum ties those of its two terms together.
    """
    groups: dict[fx.Node, str] = {}
    nodes = fx.symbolic_trace(network).graph.nodes
    for node in nodes:
        is_conv = node.op == "call_module" and isinstance(network.get_submodule(node.target), nn.Conv2d)
        sources = [] if is_conv else [groups[source] for source in node.all_input_nodes]
        groups[node] = sources[0] if sources else node.name
        if node.target is not torch.cat:
            groups = {other: groups[node] if group in sources else group for other, group in groups.items()}
    layers = [node for node in nodes if node.op == "call_module"]
    return {node.target: groups[node] for node in layers}, {node.target: groups[node.args[0]] for node in layers}
