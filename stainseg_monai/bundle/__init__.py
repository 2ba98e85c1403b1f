"""What the bundles' configs call, besides the transforms, the networks and the parts of training."""

from stainseg_monai.bundle.evaluator import SlideEvaluator, list_inputs, write_scores
from stainseg_monai.bundle.opening import open_bundle
from stainseg_monai.bundle.steps import Steps
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.networks.loading import load_network, load_weights
from stainseg_monai.networks.precision import pick_device
from stainseg_monai.stain.reference import Reference

__all__ = [
    "Bundle",
    "Reference",
    "SlideEvaluator",
    "Steps",
    "list_inputs",
    "load_network",
    "load_weights",
    "open_bundle",
    "pick_device",
    "write_scores",
]
