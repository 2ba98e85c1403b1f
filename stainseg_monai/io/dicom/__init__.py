"""DICOM slides in and DICOM results out. All but `detection` needs the `dicom` extra."""

import logging
import warnings

# These libraries quote the values and paths that they object to, which can name a patient.
for _library in ("pydicom", "highdicom", "wsidicom"):
    logging.getLogger(_library).propagate = False  # pydicom would undo a level when it is imported
    logging.getLogger(_library).addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", module=_library)
