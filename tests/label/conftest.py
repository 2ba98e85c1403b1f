import numpy as np
import pytest
import tifffile
from PIL import Image

from benchmarks.label_client import outlines_of, submitted_xml
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.stain.synthetic import synthetic_tissue


@pytest.fixture(scope="session")
def slide():
    """Pixels and true outlines at 0.5 µm/px: wider than one tile of analysis, with bare glass from x = 1280."""
    rgb, labels = synthetic_tissue(700, 1280, seed=4)
    return np.pad(rgb, ((0, 0), (0, 520), (0, 0)), constant_values=244), outlines_of(labels)


@pytest.fixture(scope="session")
def save_tiff():
    def save(path, rgb, mpp=0.5):
        tifffile.imwrite(path, rgb, tile=(256, 256), resolution=(1e4 / mpp,) * 2, resolutionunit="CENTIMETER")

    return save


@pytest.fixture(scope="session")
def new_studies(tmp_path_factory, slide, tissue, save_tiff):
    def make():
        folder = tmp_path_factory.mktemp("H&E studies")
        save_tiff(folder / "case 1.é.tif", slide[0])
        Image.fromarray(tissue[0]).save(folder / "tile.png")
        return folder

    return make


@pytest.fixture
def lab(new_studies):
    return Workspace(new_studies())


@pytest.fixture
def submit(lab, slide, tmp_path):
    """Submit the slide's true nuclei in a box, or other `outlines`, and get the newest region."""

    def send(box, outlines=slide[1], others=(), image="case 1.é", mpp=None):
        (tmp_path / "label.xml").write_bytes(submitted_xml(outlines, box, others))
        lab.corrections.add(image, tmp_path / "label.xml", mpp)
        return lab.corrections.regions()[-1]

    return send
