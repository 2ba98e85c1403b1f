import pytest

from stainseg_monai.cohort import batch
from stainseg_monai.cohort.isolation import ChildProcess, InProcess


@pytest.fixture(autouse=True)
def _in_process(monkeypatch):
    """A child process costs each run half a second, so only the tests that ask for one get it."""
    monkeypatch.setattr(batch, "ChildProcess", InProcess)


@pytest.fixture
def child_process(_in_process, monkeypatch):
    monkeypatch.setattr(batch, "ChildProcess", ChildProcess)
