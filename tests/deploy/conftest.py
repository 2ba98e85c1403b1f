import json
import os
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
import tifffile
from pydicom.uid import CTImageStorage

from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.deploy.commands import make
from tests.dicom.slides import IDENTIFIERS, STUDY, cut, header, optical_path, save, write_series

MPP = 0.25
SERIES = {
    name: f"2.25.{number}"
    for number, name in enumerate(["converted", "second", "tiny", "blank", "ct", "fluorescent", "coarse"], start=1001)
}
# Every Python that a run starts notes here whether it reached for the network or loaded OpenVINO's telemetry.
WATCHER = """
import sys

def watch(event, arguments):
    is_telemetry = event == "import" and arguments[0].startswith("openvino_telemetry")
    if is_telemetry or event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print(event, arguments[:2], file=notes, flush=True)

notes = open(__file__ + ".notes", "a")
sys.addaudithook(watch)
"""


class Run(NamedTuple):
    tiff: object
    input: object
    output: object
    series: dict
    log: str
    network: str


@pytest.fixture(scope="session", autouse=True)
def only_when_asked():
    if not os.environ.get("STAINSEG_TEST_DEPLOY"):
        pytest.skip("needs the MONAI Deploy SDK, Orthanc and dciodvfy; run `make test-deploy`")


def convert(tiff, folder, series):
    """By Orthanc's converter, which keeps the JPEG tiles, and writes sparse levels cut into several files."""
    sample = subprocess.run(["OrthancWSIDicomizer", "--sample-dataset"], capture_output=True, check=True).stdout
    described = json.loads(sample) | IDENTIFIERS | {"StudyInstanceUID": STUDY, "SeriesInstanceUID": series}
    (dataset := tiff.with_suffix(".json")).write_text(json.dumps(described))
    height, width, _ = tifffile.imread(tiff).shape
    # Version 1.1 divides the width that it is given by the rows, and the height by the columns.
    size = [f"--imaged-width={height * MPP / 1000}", f"--imaged-height={width * MPP / 1000}"]
    options = [f"--dataset={dataset}", f"--folder={folder}", "--pyramid=1", "--max-size=1", *size]
    folder.mkdir(parents=True)
    subprocess.run(["OrthancWSIDicomizer", tiff, *options], capture_output=True, check=True)


@pytest.fixture(scope="session")
def run(only_when_asked, tmp_path_factory, tissue):
    """One run of the application on a mixed study, in folders named after the patient."""
    root = tmp_path_factory.mktemp("study")
    study, output = root / "Secret, Zoë $(shell touch x) $(touch x) `id` 'a\"", root / "for Secret; $HOME"
    field = synthetic_tissue(1100, 1400, MPP, seed=5, glass=0.3)[0]
    spacing = {"resolution": (1e4 / MPP, 1e4 / MPP), "resolutionunit": "CENTIMETER"}
    # Large enough for JPEG results.
    pixels = np.pad(np.tile(field, (2, 2, 1)), [(900, 700), (1200, 500), (0, 0)], constant_values=244)
    tifffile.imwrite(tiff := root / "slide.tif", pixels, tile=(256, 256), compression="jpeg", **spacing)
    convert(tiff, study / "Secret 1", SERIES["converted"])

    write_series(study / "Secret 2", tissue[0], series=SERIES["second"])
    (study / "Secret 2" / "base.dcm").rename(study / "Secret-7788991")
    write_series(study / "tiny", tissue[0][:5, :3], series=SERIES["tiny"])
    write_series(study / "blank", np.full((600, 700, 3), 240, np.uint8), series=SERIES["blank"])
    write_series(study / "coarse", tissue[0], mpp=8, series=SERIES["coarse"])
    write_series(study / "dark", tissue[0], series=SERIES["fluorescent"], OpticalPathSequence=[optical_path("111743")])
    scan, frames = header((8, 8), 1, 8, SERIES["ct"]), list(cut(tissue[0][:8, :8], 8).values())
    save(study / "Secret.dcm", scan, frames, SOPClassUID=CTImageStorage, PatientBirthDate="1941-02-28")
    (study / "Secret.txt").write_text("not DICOM")

    (root / "watcher").mkdir()
    (root / "watcher" / "sitecustomize.py").write_text(WATCHER)
    done = make("deploy", env={"PYTHONPATH": str(root / "watcher")}, INPUT=study, OUTPUT=output, DEVICE="cpu")
    assert done.returncode == 0, done.stdout
    return Run(tiff, study, output, SERIES, done.stdout, (root / "watcher" / "sitecustomize.py.notes").read_text())
