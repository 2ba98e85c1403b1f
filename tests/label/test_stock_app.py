"""MONAI Label's own `monaibundle` app, serving a plain copy of a bundle as docs/bundles.md describes."""

import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from stainseg_monai import Analyzer
from stainseg_monai.core.bundle import Bundle

pytest.importorskip("monailabel", reason="MONAI Label has its own environment; run make test-label")
requests = pytest.importorskip("requests")
decoder = pytest.importorskip("requests_toolbelt.multipart.decoder")


@pytest.fixture(scope="module")
def address(tmp_path_factory, tissue):
    root = tmp_path_factory.mktemp("stock")
    app = shutil.copytree(Path(sys.prefix) / "monailabel/sample-apps/monaibundle", root / "app")
    shutil.copytree(Bundle.shipped("fast").root, app / "model/stainseg_fast")
    # The app imports torchvision for debugging pictures only, and PyPI's build does not load beside a CPU PyTorch.
    (root / "torchvision").mkdir()
    (root / "torchvision/utils.py").write_text("make_grid = save_image = None")
    (root / "studies").mkdir()
    Image.fromarray(tissue[0]).save(root / "studies/tile.png")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = "--conf models stainseg_fast --conf zoo_source github --conf skip_trainers true --conf sam2 false"
    command = [sys.executable, "-m", "monailabel.main", "start_server", "--app", app, "--studies", root / "studies"]
    with (root / "log").open("w") as log:
        command += ["--host", "127.0.0.1", "--port", str(port), *words.split()]
        server = subprocess.Popen(command, cwd=root, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 250
        while "Uvicorn running" not in (root / "log").read_text():
            assert server.poll() is None and time.monotonic() < deadline, (root / "log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def test_it_returns_the_analyzers_nuclei_under_the_names_of_their_types(address, tissue):
    client = requests.Session()
    client.trust_env = False  # no proxy
    assert "mpp" in client.get(f"{address}/info/").json()["models"]["stainseg_fast"]["config"]
    answer = client.post(
        f"{address}/infer/stainseg_fast?image=tile", data={"params": json.dumps({"mpp": 0.25, "device": "cpu"})}
    )
    assert answer.status_code == 200, answer.text
    described, picture = decoder.MultipartDecoder(answer.content, answer.headers["content-type"]).parts
    mask = cv2.imdecode(np.frombuffer(picture.content, np.uint8), cv2.IMREAD_UNCHANGED)

    analyzer = Analyzer(precision="f32", normalizer="none")
    expected = analyzer(tissue[0], 0.25)
    assert mask.shape == expected.labels.shape
    assert ((mask > 0) == (expected.labels > 0)).mean() > 0.995
    assert cv2.connectedComponents((mask > 0).view(np.uint8))[0] - 1 == expected.count
    if analyzer.spec.types:
        name_of = {value: name for name, value in json.loads(described.text)["label_names"].items()}
        ids, first = np.unique(expected.labels[mask > 0], return_index=True)
        names = [name_of[value] for value in mask[mask > 0][first]]
        assert names == [f"type:{name}" for name in np.asarray(expected.table["type"])[ids - 1]]
