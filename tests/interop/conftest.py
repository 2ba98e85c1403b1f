import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def other_software():
    """The folder into which `make test-interop` puts Bio-Formats and dicom-microscopy-viewer."""
    if not (folder := os.environ.get("STAINSEG_TEST_INTEROP")):
        pytest.skip("needs Java and Chromium; run `make test-interop`")
    return Path(folder).resolve()
