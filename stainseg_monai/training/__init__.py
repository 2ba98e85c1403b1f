"""The parts that the bundles' training configs wire together."""

from stainseg_monai.training.adversarial import AdversarialTrainer
from stainseg_monai.training.budget import Budget
from stainseg_monai.training.data.datasets import CropDataset, CropLoader, FieldDataset
from stainseg_monai.training.data.domains import DensityPairing, Domain, PairedCrops
from stainseg_monai.training.data.splits import LabelledFields
from stainseg_monai.training.handlers.bundle_writer import BundleWriter
from stainseg_monai.training.handlers.checkpoints import Checkpoints
from stainseg_monai.training.handlers.monitor import Monitor
from stainseg_monai.training.losses import NucleiLoss
from stainseg_monai.training.optimizers import Muon
from stainseg_monai.training.pseudo_labels import PseudoLabels
from stainseg_monai.training.trainer import SegmentationTrainer
from stainseg_monai.training.validation.evaluator import FieldEvaluator
from stainseg_monai.training.validation.style_evaluator import StyleEvaluator

__all__ = [
    "AdversarialTrainer",
    "Budget",
    "BundleWriter",
    "Checkpoints",
    "CropDataset",
    "CropLoader",
    "DensityPairing",
    "Domain",
    "FieldDataset",
    "FieldEvaluator",
    "LabelledFields",
    "Monitor",
    "Muon",
    "NucleiLoss",
    "PairedCrops",
    "PseudoLabels",
    "SegmentationTrainer",
    "StyleEvaluator",
]
