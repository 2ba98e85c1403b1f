"""The MONAI Deploy application: a folder of DICOM studies in, DICOM results out."""
