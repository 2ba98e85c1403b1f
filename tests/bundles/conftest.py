import logging
import sys

import pytest


@pytest.fixture(autouse=True)
def as_before_monai_ran(monkeypatch):
    """MONAI's workflows add the bundle to `sys.path`, and apply its logging.conf to the whole process."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    root, ours = logging.getLogger(), logging.getLogger("stainseg_monai")
    before = root.level, ours.level, list(root.handlers)
    yield
    root.setLevel(before[0])
    ours.setLevel(before[1])
    root.handlers[:] = before[2]
