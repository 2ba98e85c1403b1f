"""ImageNet weights for the student at the paper's size and for slide features, fetched by name when first needed."""

import torch

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.networks.models import EncoderDecoders
from stainseg_monai.networks.resnet import ResNet18Features

_VIT_NAMES = {
    "attention_norm": "layernorm_before",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "mix": "attention.output.dense",
    "mlp_norm": "layernorm_after",
    "expand": "intermediate.dense",
    "contract": "output.dense",
}


def download_weights(name: str) -> dict[str, torch.Tensor]:
    """The tensors of a model on the Hugging Face hub, or of a local `.safetensors` file."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
    except ImportError as error:
        raise StainsegError("ImageNet weights need an extra; run pip install '.[imagenet]' in the checkout") from error
    try:
        return load_file(name if name.endswith(".safetensors") else hf_hub_download(name, "model.safetensors"))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise StainsegError(
            f"{name}: cannot be fetched ({cause}); check the name, or give a .safetensors file"
        ) from error


def _convolutions(name: str) -> dict[str, torch.Tensor]:
    return {key: tensor for key, tensor in download_weights(name).items() if not key.startswith("fc.")}


def imagenet_resnet18(name: str) -> ResNet18Features:
    network = ResNet18Features()
    try:
        network.resnet.load_state_dict(_convolutions(name))
    except RuntimeError as error:
        raise StainsegError(f"{name}: not the weights of a ResNet-18; name such as timm/resnet18.a1_in1k") from error
    return network.eval()


def load_imagenet(student: EncoderDecoders, resnet: str, vit: str) -> None:
    """Every tensor of the ResNet, the transformer layers, their last norm and the positions; any mismatch raises."""
    student.get_submodule("encoder.resnet").load_state_dict(_convolutions(resnet))

    stored, weights = download_weights(vit), student.bottleneck.state_dict()
    for name in weights:
        if name.startswith("layers."):
            _, layer, part, kind = name.split(".")
            weights[name] = stored[f"vit.encoder.layer.{layer}.{_VIT_NAMES[part]}.{kind}"]
        elif name.startswith("norm."):
            weights[name] = stored[f"vit.layer{name}"]
    without_class_token = stored["vit.embeddings.position_embeddings"][:, 1:]
    weights["positions"] = without_class_token.transpose(1, 2).reshape(weights["positions"].shape)
    student.bottleneck.load_state_dict(weights)
