"""DICOM slides in and DICOM results out. All but `detection` and `privacy` need the `dicom` extra."""
