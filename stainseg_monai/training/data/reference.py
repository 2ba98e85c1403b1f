"""The stain that a trained bundle normalizes to."""

from collections.abc import Sequence
from pathlib import Path

from stainseg_monai.analysis.guidance import measured_reference
from stainseg_monai.stain.reference import Reference
from stainseg_monai.training.data.fields import Field


def open_reference(stain: str | Path | list[Path], fields: Sequence[Field]) -> Reference:
    """A saved stain, or that of images, described for every normalizer.

    Args:
        stain: a saved reference, or images.
        fields: listed training fields. Reference images that record no pixel size are taken to have the first one's.
    """
    reference = Reference.open(stain)
    if not (reference.sample and fields):
        return reference
    with fields[0]["source"].open() as slide:
        return measured_reference(reference, fields[0]["source"].pixel_size(slide).mean)
