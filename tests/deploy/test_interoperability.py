import json
import subprocess
import sys

import pydicom

from tests.deploy import archive
from tests.dicom.slides import STUDY

# dciodvfy of 2022 says this of all annotations in pixel coordinates, though the attribute is not there.
FALSE_ALARM = "Error - Only valid for AnnotationCoordinateType of 3D - attribute <CommonZCoordinateValue> = <>"
IODS = {"SM": "VLWholeSlideMicroscopyImage", "SEG": "Segmentation", "ANN": "MicroscopyBulkSimpleAnnotations"}


def test_orthanc_stores_the_results_and_lists_them_under_the_source_study(run, tmp_path):
    source = run.input / "Secret 1"
    # In a namespace of its own the server has no interface but loopback, and it ends with its client.
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    command = [*isolated, sys.executable, archive.__file__, tmp_path, STUDY, source, run.output]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr

    expected = {}
    for sent in map(pydicom.dcmread, [*source.iterdir(), *run.output.glob("*/*.dcm")]):
        instances = expected.setdefault(sent.SeriesInstanceUID, [sent.Modality, {}])[1]
        instances[sent.SOPInstanceUID] = archive.fingerprint(sent)
    assert sorted(modality for modality, _ in expected.values()) == ["ANN"] * 2 + ["SEG"] * 4 + ["SM"] * 5
    assert json.loads(done.stdout) == {"studies": [STUDY], "series": expected}


def test_dciodvfy_finds_no_error_of_ours(run):
    files = sorted(run.output.glob("*/*.dcm"))
    assert len(files) == 14
    for file in files:
        result = pydicom.dcmread(file, stop_before_pixels=True)
        lines = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace").stderr.splitlines()
        assert IODS[result.Modality] in lines
        assert [line for line in lines if "Error" in line and line != FALSE_ALARM] == []
        assert not any(element.keyword == "CommonZCoordinateValue" for element in result.iterall())
