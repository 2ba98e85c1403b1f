"""MONAI transforms. Images are channel-first RGB from 0 to 1, indexed (channel, y, x)."""

from stainseg_monai.transforms.artefacts import RandGlassd, RandHarshScannerd, RandScannerd
from stainseg_monai.transforms.crops import NucleiTargetsd, RandFieldCropd
from stainseg_monai.transforms.gradients import GradientDensity, GradientDensityd, SobelChannels, SobelChannelsd
from stainseg_monai.transforms.stain import RandChromatind, RandStain, RandStaind
from stainseg_monai.transforms.tiles import DecodeNucleid, LoadTiled, ToModelGridd

__all__ = [
    "DecodeNucleid",
    "GradientDensity",
    "GradientDensityd",
    "LoadTiled",
    "NucleiTargetsd",
    "RandChromatind",
    "RandFieldCropd",
    "RandGlassd",
    "RandHarshScannerd",
    "RandScannerd",
    "RandStain",
    "RandStaind",
    "SobelChannels",
    "SobelChannelsd",
    "ToModelGridd",
]
