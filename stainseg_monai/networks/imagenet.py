"""ImageNet weights for the student at the paper's size, fetched by name when training starts."""

import torch

from stainseg_monai.errors import StainsegError
from stainseg_monai.networks.models import EncoderDecoders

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


def _download(name: str) -> dict[str, torch.Tensor]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
    except ImportError as error:
        raise StainsegError("ImageNet weights need an extra; run pip install '.[imagenet]' in the checkout") from error
    return load_file(hf_hub_download(name, "model.safetensors"))


def load_imagenet(student: EncoderDecoders, resnet: str, vit: str) -> None:
    """Every tensor of the ResNet, the transformer layers, their last norm and the positions; any mismatch raises."""
    convolutions = {name: tensor for name, tensor in _download(resnet).items() if not name.startswith("fc.")}
    student.get_submodule("encoder.resnet").load_state_dict(convolutions)

    stored, weights = _download(vit), student.bottleneck.state_dict()
    for name in weights:
        if name.startswith("layers."):
            _, layer, part, kind = name.split(".")
            weights[name] = stored[f"vit.encoder.layer.{layer}.{_VIT_NAMES[part]}.{kind}"]
        elif name.startswith("norm."):
            weights[name] = stored[f"vit.layer{name}"]
    without_class_token = stored["vit.embeddings.position_embeddings"][:, 1:]
    weights["positions"] = without_class_token.transpose(1, 2).reshape(weights["positions"].shape)
    student.bottleneck.load_state_dict(weights)
