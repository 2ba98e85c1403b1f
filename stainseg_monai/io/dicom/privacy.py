"""Keep patients' details out of the logs of stainseg's own commands."""

import logging
import warnings


def silence_dicom_libraries() -> None:
    """Hide the DICOM libraries' warnings, which quote the values and paths that they object to.

    This changes the whole process, so only a command's entry point may call it.
    """
    for library in ("pydicom", "highdicom", "wsidicom"):
        logging.getLogger(library).propagate = False  # pydicom would undo a level when it is imported
        logging.getLogger(library).addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", module=library)
