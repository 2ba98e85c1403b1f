"""MONAI transforms. They take RGB images as arrays or tensors, with channels first or last, in 0-1 or 0-255."""

from stainseg_monai.transforms.artefacts import RandGlassd, RandHarshScannerd, RandScannerd
from stainseg_monai.transforms.crops import NucleiTargetsd, RandFieldCropd
from stainseg_monai.transforms.gradients import GradientDensity, GradientDensityd, SobelChannels, SobelChannelsd
from stainseg_monai.transforms.loading import LoadImageRGBd
from stainseg_monai.transforms.model_grid import DecodeNucleid, NucleiToClassesd, ToModelGridd
from stainseg_monai.transforms.normalization import NormalizeStain, NormalizeStaind
from stainseg_monai.transforms.painting import RandNucleid
from stainseg_monai.transforms.palette import RandPaletted
from stainseg_monai.transforms.stain import RandChromatind, RandStain, RandStaind

__all__ = [
    "DecodeNucleid",
    "GradientDensity",
    "GradientDensityd",
    "LoadImageRGBd",
    "NormalizeStain",
    "NormalizeStaind",
    "NucleiTargetsd",
    "NucleiToClassesd",
    "RandChromatind",
    "RandFieldCropd",
    "RandGlassd",
    "RandHarshScannerd",
    "RandNucleid",
    "RandPaletted",
    "RandScannerd",
    "RandStain",
    "RandStaind",
    "SobelChannels",
    "SobelChannelsd",
    "ToModelGridd",
]
