"""Multiple-instance classifiers of slides, and the study of a normalizer between centres."""

from stainseg_monai.mil.bags import CentreSplit, list_bags
from stainseg_monai.mil.features import BagFeatures, centre_spacing, centre_stain
from stainseg_monai.mil.models import MilModels, build_classifiers
from stainseg_monai.mil.study import BagPredictions, CentreStudy
from stainseg_monai.mil.trainer import BagDataset, BagEvaluator, MilTrainer
from stainseg_monai.mil.tuning import ExtractorTuning

__all__ = [
    "BagDataset",
    "BagEvaluator",
    "BagFeatures",
    "BagPredictions",
    "CentreSplit",
    "CentreStudy",
    "ExtractorTuning",
    "MilModels",
    "MilTrainer",
    "build_classifiers",
    "centre_spacing",
    "centre_stain",
    "list_bags",
]
