"""The weights that a run starts from."""

from collections.abc import Mapping

from torch import nn

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks.imagenet import load_imagenet
from stainseg_monai.networks.loading import read_weights
from stainseg_monai.networks.models import EncoderDecoders


def starting_from(
    network: EncoderDecoders, bundle: Bundle | None, keep_stain: bool = False, imagenet: Mapping[str, str] | None = None
) -> nn.Module:
    """Take over the parts that `bundle`'s network shares with this one.

    Its last stain layer is left behind unless `keep_stain`: the new generator starts as the identity, not on the
    way to another run's reference.
    """
    if imagenet:
        load_imagenet(network, **imagenet)
    if bundle:
        own = network.state_dict()
        shared = {
            name: tensor
            for name, tensor in read_weights(bundle.weights).items()
            if name in own and own[name].shape == tensor.shape and (keep_stain or ".stain.head." not in name)
        }
        if any(name.startswith("encoder.") and name not in shared for name in own):
            raise StainsegError(
                f"{bundle.weights}: its encoder is not this network's; use --init none or other weights"
            )
        network.load_state_dict(shared, strict=False)
    return network
