import pytest

from stainseg_monai.training import BundleWriter


@pytest.fixture
def no_exports(monkeypatch):
    """Exporting is most of a short run's time. A bundle without exports still runs."""
    monkeypatch.setattr(BundleWriter, "_exports", lambda *_: {})
