import pytest

from stainseg_monai.cohort.batch import Batch
from stainseg_monai.core.parallel import Pool

_POOL = Batch._pool


@pytest.fixture(autouse=True)
def _in_process(monkeypatch):
    """Worker processes cost each run a second, so only the tests that ask for them get them."""
    monkeypatch.setattr(Batch, "_pool", lambda self, work: Pool(work, 1))


@pytest.fixture
def child_process(_in_process, monkeypatch):
    monkeypatch.setattr(Batch, "_pool", _POOL)
