"""The parts that the bundles' training configs wire together."""

from stainseg_monai.training.adversarial import AdversarialTrainer
from stainseg_monai.training.budget import Budget
from stainseg_monai.training.bundle_writer import BundleWriter
from stainseg_monai.training.checkpoints import Checkpoints
from stainseg_monai.training.datasets import CropDataset, CropLoader, FieldDataset
from stainseg_monai.training.domains import DensityPairing, Domain, PairedCrops
from stainseg_monai.training.evaluator import FieldEvaluator
from stainseg_monai.training.losses import NucleiLoss
from stainseg_monai.training.mil import BagDataset, BagEvaluator, MilTrainer
from stainseg_monai.training.monitor import Monitor
from stainseg_monai.training.optimizers import Muon
from stainseg_monai.training.pseudo_labels import PseudoLabels
from stainseg_monai.training.splits import LabelledFields
from stainseg_monai.training.style_evaluator import StyleEvaluator
from stainseg_monai.training.trainer import SegmentationTrainer

__all__ = [
    "AdversarialTrainer",
    "BagDataset",
    "BagEvaluator",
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
    "MilTrainer",
    "Monitor",
    "Muon",
    "NucleiLoss",
    "PairedCrops",
    "PseudoLabels",
    "SegmentationTrainer",
    "StyleEvaluator",
]
