"""The public parts of training, which the bundles' configs wire together."""

from importlib import import_module
from typing import Any

_MODULES = {
    "adversarial": ["AdversarialTrainer"],
    "anchor": ["Anchor"],
    "budget": ["Budget"],
    "data.datasets": ["CropDataset", "CropLoader", "FieldDataset", "palettes_of"],
    "data.domains": ["DensityPairing", "Domain", "PairedCrops", "coarser_spacing"],
    "data.fields": ["mixed"],
    "data.fingerprints": ["reference_digest"],
    "data.patches": ["tissue_patches"],
    "data.pseudo_labels": ["PseudoLabels"],
    "data.reference": ["open_reference"],
    "data.splits": ["LabelledFields"],
    "discriminators": ["GradientGuided", "PatchGAN"],
    "handlers.bundle_writer": ["BundleWriter"],
    "handlers.checkpoints": ["Checkpoints"],
    "handlers.colour_start": ["ColourStart"],
    "handlers.monitor": ["Monitor"],
    "losses": ["NucleiLoss", "TypeLoss"],
    "optimizers": ["Muon"],
    "processes": ["join_processes", "leave_processes"],
    "run_folder": ["RunFolder"],
    "starting": ["StartingModel", "without_types"],
    "supervised": ["SegmentationTrainer"],
    "validation.evaluator": ["FieldEvaluator"],
    "validation.style_evaluator": ["StyleEvaluator"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the losses and the optimizer need neither MONAI nor ignite.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
