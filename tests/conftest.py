import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.stain.synthetic import synthetic_tissue

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Runs remember where their slides lie in the user's state folder. Subprocesses inherit this one."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("STAINSEG_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"real images are not at {folder}; set STAINSEG_DATA")
    return folder


@pytest.fixture(scope="session")
def analyzer():
    return Analyzer(device="cpu")


@pytest.fixture(scope="session")
def tissue():
    """Pixels and labels at 0.25 µm/px: not square, no multiple of 16, and partly glass."""
    rgb, labels = synthetic_tissue(523, 810, mpp=0.25, seed=1, glass=0.2)
    rgb.setflags(write=False)
    return rgb, labels


@pytest.fixture
def tile_file(tissue, tmp_path):
    Image.fromarray(tissue[0]).save(tmp_path / "tile.png")
    return tmp_path / "tile.png"


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Three fields at 0.5 µm/px, in images/ and labels/."""
    folder = tmp_path_factory.mktemp("labelled")
    for seed in range(3):
        rgb, labels = synthetic_tissue(128, 200, seed=seed)
        for kind, pixels in (("images", rgb), ("labels", labels.astype(np.uint16))):
            (folder / kind).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"field{seed}.png")
    return folder


def pytest_make_parametrize_id(val):
    """Archives hold the time, and parallel workers must agree on the tests' names."""
    return "bytes" if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log file names that are no valid Unicode, which a parallel worker could not send."""
    report = yield
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return report
