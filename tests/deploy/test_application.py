import csv
import json
import shutil
import subprocess
import sys
from collections import Counter

import highdicom as hd
import numpy as np
import pydicom
import pytest
import tifffile

from stainseg_monai import Analyzer
from stainseg_monai.cli import main
from stainseg_monai.io.slides.opening import read_image
from tests.deploy.commands import ROOT, make
from tests.dicom.slides import SECRETS, STUDY, read_mask, read_outlines, write_series


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def geojson_rings(folder):
    features = json.loads((folder / "nuclei.geojson").read_text())["features"]
    return [np.array(feature["geometry"]["coordinates"][0][:-1]) for feature in features]


def assert_same_rings(found, wanted):
    assert len(found) == len(wanted) > 40
    assert all(map(np.array_equal, found, wanted))


def test_the_converted_slide_has_the_command_lines_nuclei_at_the_same_slide_coordinates(run, tmp_path):
    outputs = "geojson,table,labels,normalized"
    assert main(["run", str(run.tiff), "--output", str(tmp_path), "--outputs", outputs, "--device", "cpu"]) == 0
    ours, theirs = run.output / run.series["converted"], tmp_path / "slide"
    rings, measured = read_outlines(ours / "nuclei.dcm")
    assert_same_rings(rings, geojson_rings(theirs))
    table = list(csv.DictReader((theirs / "nuclei.csv").read_text().splitlines()))
    assert np.allclose(measured["Area"], [float(row["area_um2"]) for row in table], atol=1e-3)
    assert np.array_equal(read_mask(ours / "segmentation.dcm"), tifffile.imread(theirs / "labels.ome.tif") > 0)
    difference = read_image(ours / "normalized-0.dcm") - np.int16(read_image(theirs / "normalized.ome.tif"))
    assert np.abs(difference).mean() < 1  # the stain is sampled with the help of a pyramid that the TIFF lacks

    # The converter puts the first pixel's centre at (20, 40) mm, with rows and columns running against X and Y.
    on_glass = np.array([20, 40]) - (np.concatenate(geojson_rings(theirs))[:, ::-1] - 0.5) * 0.25e-3
    for name in ("segmentation.dcm", "normalized-0.dcm"):
        image = pydicom.dcmread(ours / name, stop_before_pixels=True)
        to_glass = hd.spatial.ImageToReferenceTransformer.for_image(image, for_total_pixel_matrix=True)
        assert np.abs(to_glass(np.concatenate(rings))[:, :2] - on_glass).max() < 1e-6


def test_annotations_refer_to_the_whole_of_a_level_that_is_cut_into_files(run):
    annotations = pydicom.dcmread(run.output / run.series["converted"] / "nuclei.dcm")
    files = map(pydicom.dcmread, (run.input / "Secret 1").iterdir())
    parts = [part for part in files if part.TotalPixelMatrixColumns == 4500]
    assert len(parts) > 1
    (reference,) = annotations.ReferencedImageSequence
    assert {part.SOPInstanceUIDOfConcatenationSource for part in parts} == {reference.ReferencedSOPInstanceUID}


def test_each_type_has_its_own_coded_group(run, analyzer, tissue):
    table = analyzer(tissue[0], 0.25).table
    groups = pydicom.dcmread(run.output / run.series["second"] / "nuclei.dcm").AnnotationGroupSequence
    assert {group.AnnotationGroupLabel: group.NumberOfAnnotations for group in groups} == Counter(table["type"])
    assert {group.AnnotationPropertyTypeModifierCodeSequence[0].CodingSchemeDesignator for group in groups} == {"CL"}


def test_the_bundles_own_command_finds_the_same_nuclei(run, tissue, tmp_path):
    root, source = ROOT / "bundles" / "stainseg_fast", write_series(tmp_path / "in", tissue[0])
    settings = ["--bundle_root", root, "--dataset_dir", source, "--output_dir", tmp_path, "--device_name", "cpu"]
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", root / "configs/inference.yaml"]
    subprocess.run([*command, *settings], check=True, capture_output=True)
    rings, _ = read_outlines(run.output / run.series["second"] / "nuclei.dcm")
    assert_same_rings(rings, geojson_rings(tmp_path / "base"))


def test_each_slide_gets_results_in_its_study(run):
    assert names(run.output) == [run.series[name] for name in ("converted", "second", "tiny", "blank")]
    for file in run.output.glob("*/[!.]*"):
        result = pydicom.dcmread(file, stop_before_pixels=True)
        assert (result.StudyInstanceUID, result.PatientID) == (STUDY, "MRN-7788991")
        assert result.ReferencedSeriesSequence[0].SeriesInstanceUID == file.parent.name


@pytest.mark.parametrize(("name", "shape"), [("tiny", (5, 3)), ("blank", (600, 700))])
def test_a_tiny_or_blank_slide_has_an_empty_segmentation_and_its_normalized_series(run, name, shape):
    folder = run.output / run.series[name]
    assert np.array_equal(read_mask(folder / "segmentation.dcm"), np.zeros(shape, bool))
    assert read_image(folder / "normalized-0.dcm").shape == (*shape, 3)


@pytest.mark.parametrize(
    ("name", "cause"), [("ct", "not a whole slide"), ("fluorescent", "not brightfield"), ("coarse", "too coarse")]
)
def test_an_unsuitable_series_is_reported_by_name(run, name, cause):
    (line,) = [line for line in run.log.splitlines() if run.series[name] in line]
    assert "skipped" in line and cause in line


def test_no_identifier_is_logged_and_nothing_reaches_for_the_network(run):
    assert "4 analysed, 3 skipped, 0 failed" in run.log
    assert [secret for secret in SECRETS if secret in run.log] == []
    assert run.network == ""
    assert not (ROOT / "x").exists()


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_faults_are_reported_without_identifiers_and_spare_the_other_slides(run, tissue, tmp_path):
    study, output = tmp_path / "Secret", tmp_path / "Secret" / "results"
    shutil.copytree(run.output / run.series["second"], output / "earlier")
    write_series(study / "Secret good", tissue[0][:200], series="../../Secret")
    cut_off = write_series(study / "Secret cut", tissue[0], series="2.25.21")
    cut_off.write_bytes(cut_off.read_bytes()[:-5000])
    garbled = write_series(study / "Secret garbled", tissue[0], encoding="jpeg", series="2.25.22")
    garbled.write_bytes(garbled.read_bytes().replace(b"\xff\xd8\xff", b"\0\0\0"))
    write_series(study / "Secret blocked", tissue[0][:200], series="2.25.23")
    (output / "2.25.23").symlink_to(cut_off / "results")  # no folder can be made below a file
    (study / "Secret empty.dcm").touch()

    done = make("deploy", INPUT=study, OUTPUT=output, MODEL="teacher")
    assert done.returncode != 0 and "1 analysed, 3 skipped, 4 failed" in done.stdout
    assert all(f"failed series 2.25.{number}" in done.stdout for number in (21, 22, 23))
    assert done.stdout.count("a result of stainseg") == 3 and "failed to read 2 of" in done.stdout
    assert [secret for secret in SECRETS if secret in done.stdout] == []
    (written,) = set(names(output)) - {"earlier", "2.25.23"}
    assert pydicom.dcmread(output / written / "nuclei.dcm").ManufacturerModelName == "stainseg teacher"


@pytest.mark.parametrize(("folder", "cause"), [("Secret", "holds no brightfield"), ("Secret/absent", "not a folder")])
def test_an_input_without_slides_is_a_failure(tmp_path, folder, cause):
    (tmp_path / "Secret").mkdir()
    done = make("deploy", INPUT=tmp_path / folder, OUTPUT=tmp_path / "out")
    assert done.returncode != 0 and cause in done.stdout and "Secret" not in done.stdout


def test_a_bundle_that_must_be_exported_by_pytorch_runs_too(tissue, tmp_path):
    bundle = shutil.copytree(ROOT / "bundles/stainseg_fast", tmp_path / "own", ignore=shutil.ignore_patterns("*.onnx"))
    write_series(tmp_path / "in", tissue[0], series="2.25.31")
    done = make("deploy", INPUT=tmp_path / "in", OUTPUT=tmp_path / "out", MODEL=bundle, NORMALIZER="none", DEVICE="cpu")
    assert done.returncode == 0, done.stdout
    folder = tmp_path / "out" / "2.25.31"
    assert len(read_outlines(folder / "nuclei.dcm")[0]) == Analyzer(bundle, device="cpu")(tissue[0], 0.25).count
    assert np.array_equal(read_image(folder / "normalized-0.dcm"), tissue[0])
