"""The former home of `DicomSlide`."""

from stainseg_monai.io.slides.dicom import DicomSlide

__all__ = ["DicomSlide"]
