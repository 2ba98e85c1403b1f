"""Chromium, results to view, and their server. `make test` skips the tests that need the browser."""

import json
import os
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tifffile
from shapely.geometry import box, mapping

from stainseg_monai.apps.viewer.results import Results
from stainseg_monai.apps.viewer.server import ViewerServer
from stainseg_monai.cli import main
from stainseg_monai.stain.synthetic import synthetic_tissue

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def browser():
    if not os.environ.get("STAINSEG_TEST_BROWSER"):
        pytest.skip("needs Chromium; run make test-viewer")
    from playwright.sync_api import sync_playwright

    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "install Chromium, or name its program in CHROMIUM"
    with sync_playwright() as playwright:
        yield (started := playwright.chromium.launch(executable_path=chromium, args=_QUIET))
        started.close()


@pytest.fixture
def page(browser):
    """A Playwright page of 1280×800 pixels with empty storage. An uncaught JavaScript error fails the test."""
    context, errors = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.on("weberror", lambda error: errors.append(error.error))
    yield context.new_page()
    context.close()
    assert not errors


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The output folder of two slides. The first has a stroke of ink and two regions, and the second is bare glass."""
    folder = tmp_path_factory.mktemp("viewed")
    rgb, _ = synthetic_tissue(700, 1100, seed=5, glass=0.1)
    rgb[560:660, 700:1050] = (rgb[560:660, 700:1050] * [0.1, 0.55, 0.35]).astype(np.uint8)
    (folder / "slides").mkdir()
    tifffile.imwrite(folder / "slides" / "case 1 & é.tif", rgb, tile=(256, 256))
    tifffile.imwrite(folder / "slides" / "glass.tif", np.full((64, 96, 3), 244, np.uint8))
    boxes = {"<b>left</b>": (0, 0, 500, 700), "right": (500, 0, 1100, 700)}
    features = [
        {"type": "Feature", "geometry": mapping(box(*edges)), "properties": {"name": name}}
        for name, edges in boxes.items()
    ]
    (folder / "regions.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    for name, more in (("case 1 & é", [f"--region={folder / 'regions.geojson'}"]), ("glass", [])):
        assert (
            main(["run", str(folder / "slides" / f"{name}.tif"), f"--output={folder / 'out'}", "--mpp=0.5", *more]) == 0
        )
    return folder / "out"


@pytest.fixture
def serve():
    """Starts the real server on a folder, and returns its address."""
    with ExitStack() as stack:

        def start(folder, slides=None):
            server = stack.enter_context(ViewerServer(Results(folder, slides), port=0))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server.url

        yield start


@pytest.fixture
def old_result(tmp_path):
    """A copy of what 0.2.0 wrote for a synthetic tile, with the tile beside it."""
    return shutil.copytree(Path(__file__).with_name("result_of_0_2_0"), tmp_path / "study" / "out")
