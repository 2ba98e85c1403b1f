"""dicom-microscopy-viewer, the viewer inside Slim, shows our normalized series apart from its source."""

import io
import shutil
import threading
from collections import defaultdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import generate_frames

from stainseg_monai.cli import main
from tests.dicom.slides import write_series


@pytest.fixture
def page(other_software, tmp_path):
    from playwright.sync_api import sync_playwright

    (tmp_path / "viewer").symlink_to(other_software / "package/dist/dynamic-import")
    shutil.copy(Path(__file__).with_name("slim.html"), tmp_path)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 810, "height": 523})
        page.goto(f"http://127.0.0.1:{server.server_port}/slim.html")
        yield page
        browser.close()
        server.shutdown()


def published(path, folder):
    """An image's DICOM JSON. Its frames go into the folder that the page loads them from."""
    image = pydicom.dcmread(path)
    if image.file_meta.TransferSyntaxUID.is_compressed:
        frames = generate_frames(image.PixelData, number_of_frames=image.NumberOfFrames)
    else:
        frames = np.frombuffer(image.PixelData, np.uint8).reshape(image.NumberOfFrames, -1)
    for number, frame in enumerate(frames, start=1):
        (folder / f"{image.SOPInstanceUID}-{number}").write_bytes(frame)
    del image.PixelData
    return image.to_json_dict()


def as_slim_groups(images):
    """Slim shows the images with one Frame of Reference UID, Container Identifier and Acquisition UID as one slide."""
    slides = defaultdict(list)
    for image in images:
        slides[str([image.get(tag) for tag in ("00200052", "00400512", "00080017")])].append(image)
    return list(slides.values())


def shows_colours_of(page, rgb):
    """Whether the page comes to show an image with the mean colour of `rgb`, on its white background."""
    for _ in range(60):
        shown = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
        inside = shown[shown.min(axis=2) < 255]
        if len(inside) > 10_000 and np.abs(inside.mean(axis=0) - rgb[rgb.min(axis=2) < 255].mean(axis=0)).max() < 3:
            return True
        page.wait_for_timeout(500)
    return False


@pytest.mark.parametrize("acquisition", [{}, {"AcquisitionUID": "2.25.77"}])
def test_the_source_and_the_normalized_series_are_both_shown(acquisition, page, tissue, tmp_path):
    from playwright.sync_api import Error

    faded = (tissue[0] * 0.6 + (60, 95, 95)).astype(np.uint8)
    base = write_series(tmp_path / "in", faded, **acquisition)
    assert main(["run", str(base), "--output", str(tmp_path / "out"), "--outputs", "dicom_normalized,normalized"]) == 0
    normalized = np.asarray(Image.open(next(tmp_path.glob("out/*/normalized.ome.tif"))))
    assert np.abs(normalized.mean(axis=(0, 1)) - faded.mean(axis=(0, 1))).max() > 10
    paths = [base, base.with_name("coarse.dcm"), *tmp_path.glob("out/*/normalized-*.dcm")]
    images = [published(path, tmp_path) for path in paths]
    with pytest.raises(Error, match="identical dimensions"):  # as one slide, they cannot be shown
        page.evaluate("show", images)
    for slide, pixels in zip(as_slim_groups(images), (faded, normalized), strict=True):
        page.reload()
        page.evaluate("show", slide)
        assert shows_colours_of(page, pixels)
