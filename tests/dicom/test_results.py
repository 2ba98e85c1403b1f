import subprocess
import sys

import highdicom as hd
import numpy as np
import pydicom
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from wsidicom import WsiDicom

from stainseg_monai import Analyzer, StainsegError, __version__
from stainseg_monai.analysis.outputs.writing import analyse_file
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.dicom import annotations, pyramid, segmentation
from stainseg_monai.io.dicom.derivation import Derivation
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.vendor import VendorSlide
from tests.dicom.slides import SECRETS, read_mask, read_outlines, write_series

MPP = (0.25, 0.26)


@pytest.fixture(scope="module")
def small_tiles():
    return Analyzer(device="cpu", tile_size=150, workers=2)


@pytest.fixture(scope="module")
def source(tissue, tmp_path_factory):
    return write_series(tmp_path_factory.mktemp("source"), tissue[0], MPP)


@pytest.fixture(scope="module")
def expected(small_tiles, source, tissue):
    with open_slide(source) as slide:
        return small_tiles(tissue[0], slide.pixel_size())


@pytest.fixture(scope="module")
def results(small_tiles, source, tmp_path_factory):
    return analyse_file(small_tiles, source, tmp_path_factory.mktemp("results"), outputs="dicom")


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def on_glass(path, points):
    """Pixel coordinates, which count from the corner, as mm on the slide."""
    return hd.spatial.ImageToReferenceTransformer.for_image(pydicom.dcmread(path), for_total_pixel_matrix=True)(points)


def same_rings(found, wanted):
    return len(found) == len(wanted) > 40 and all(map(np.allclose, found, [ring[:-1] for ring in wanted]))


def test_annotations_hold_the_analyzers_outlines_and_measurements(results, expected):
    rings, measured = read_outlines(results / "nuclei.dcm")
    assert same_rings(rings, expected.outlines)
    columns = {
        "Area": "area_um2",
        "Perimeter": "perimeter_um",
        "Major Axis": "major_axis_um",
        "Minor Axis": "minor_axis_um",
        "Eccentricity": "eccentricity",
        "Hematoxylin optical density": "hematoxylin",
        "Confidence": "confidence",
        "Nucleus id": "id",
        "Solidity": "solidity",
        "Circularity": "circularity",
    }
    if np.any(expected.table["type"] != ""):
        columns["Type confidence"] = "type_confidence"
    assert measured.keys() == columns.keys()
    assert all(np.allclose(measured[meaning], expected.table[column]) for meaning, column in columns.items())


def test_the_segmentation_is_the_analyzers_mask(results, expected):
    assert np.array_equal(read_mask(results / "segmentation.dcm"), expected.labels > 0)


def test_other_readers_open_the_normalized_series(results, expected):
    with VendorSlide(results / "normalized-1.dcm") as slide:
        assert np.array_equal(slide.read(slide.bounds), expected.normalized)
        assert np.allclose(slide.recorded_size, MPP)
    with WsiDicom.open(sorted(results.glob("normalized-*"))) as slide:
        assert [level.size.to_tuple() for level in slide.levels] == [(810, 523), (203, 131)]
        assert np.array_equal(slide.read_region((0, 0), 0, (810, 523)), expected.normalized)
    path = pydicom.dcmread(results / "normalized-0.dcm").OpticalPathSequence[0]
    assert (path.ColorSpace, path.ObjectiveLensPower) == ("SRGB", 40)
    colours = expected.normalized[:50]
    assert np.abs(hd.color.ColorManager(path.ICCProfile).transform_frame(colours) - np.int16(colours)).max() <= 1


def test_every_image_lies_on_the_glass_where_its_source_does(results, source):
    points = np.array([[0.0, 0], [800, 40], [16, 520]])
    for name, scale in (("segmentation", 1), ("normalized-0", 1), ("normalized-1", 4)):
        assert np.allclose(on_glass(results / f"{name}.dcm", points / scale), on_glass(source, points), 0, 1e-7)
    for frame in pydicom.dcmread(results / "segmentation.dcm").PerFrameFunctionalGroupsSequence:
        place = frame.PlanePositionSlideSequence[0]
        centre = (
            np.array([[place.ColumnPositionInTotalImagePixelMatrix, place.RowPositionInTotalImagePixelMatrix]]) - 0.5
        )
        stated = place.XOffsetInSlideCoordinateSystem, place.YOffsetInSlideCoordinateSystem
        assert np.allclose(stated, on_glass(source, centre)[0, :2], 0, 1e-7)


def test_results_join_the_study_as_new_series_that_name_their_source_and_algorithm(results, source, small_tiles):
    slide, made = pydicom.dcmread(source), [pydicom.dcmread(file) for file in sorted(results.glob("*.dcm"))]
    assert [result.Modality for result in made] == ["SM", "SM", "ANN", "SEG"]
    assert len({header.SeriesInstanceUID for header in (slide, *made)}) == 4
    assert len({header.SOPInstanceUID for header in (slide, *made)}) == 5
    inherited = "PatientName PatientID PatientBirthDate StudyInstanceUID AccessionNumber FrameOfReferenceUID"
    for result in made:
        for keyword in [*inherited.split(), "ContainerIdentifier", "SpecimenDescriptionSequence"]:
            assert result[keyword].value == slide[keyword].value
        (series,) = result.ReferencedSeriesSequence
        assert series.SeriesInstanceUID == slide.SeriesInstanceUID
        assert [one.ReferencedSOPInstanceUID for one in series.ReferencedInstanceSequence] == [slide.SOPInstanceUID]
        assert (result.ManufacturerModelName, result.SoftwareVersions) == ("stainseg fast", __version__)
    algorithm = hd.ann.annread(results / "nuclei.dcm").get_annotation_group(1).algorithm_identification
    assert (algorithm.name, algorithm.version) == ("stainseg fast", __version__)
    assert algorithm.parameters["weights_sha256"] == small_tiles.bundle.checksum


@pytest.mark.parametrize("orientation", [[0, -1, 0, -1, 0, 0], [0, 1, 0, -1, 0, 0]])
def test_outlines_run_clockwise_as_seen_from_above_the_slide(analyzer, tissue, tmp_path, orientation):
    source = write_series(tmp_path / "in", tissue[0][:300], ImageOrientationSlide=orientation)
    rings, _ = read_outlines(analyse_file(analyzer, source, tmp_path, outputs="dicom_annotations") / "nuclei.dcm")
    wanted = analyzer(tissue[0][:300], 0.25).outlines
    assert (
        len(rings) > 10
        and shapely.hausdorff_distance(*([*map(shapely.Polygon, one)] for one in (rings, wanted))).max() < 1e-3
    )
    assert not any(shapely.LinearRing(on_glass(source, ring)[:, :2]).is_ccw for ring in rings[:10])


@pytest.mark.parametrize("largest_offset", [2**32 - 2, 1000])
def test_a_large_slide_is_jpeg_with_its_lossy_history(analyzer, tissue, tmp_path, monkeypatch, largest_offset):
    monkeypatch.setattr("stainseg_monai.analysis.outputs.image_sinks.MAX_LOSSLESS_PIXELS", 0)
    monkeypatch.setattr(pyramid, "MAX_VALUE_BYTES", largest_offset)
    source = write_series(tmp_path / "in", tissue[0], encoding="jpeg")
    folder = analyse_file(analyzer, source, tmp_path, outputs="dicom,normalized")
    with VendorSlide(folder / "normalized-0.dcm") as slide, open_slide(folder / "normalized.ome.tif") as exact:
        assert np.abs(slide.read(slide.bounds) - np.int16(exact.read(slide.bounds))).mean() < 2
    base, coarse, mask = (
        pydicom.dcmread(folder / f"{n}.dcm") for n in ("normalized-0", "normalized-1", "segmentation")
    )
    assert ("ExtendedOffsetTable" in base) == (largest_offset == 1000)
    assert base.LossyImageCompressionMethod == coarse.LossyImageCompressionMethod == ["ISO_10918_1"] * 2
    assert base.LossyImageCompressionRatio[0] == mask.LossyImageCompressionRatio == 7


def test_a_full_group_of_annotations_is_followed_by_another(small_tiles, source, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_GROUP_VERTICES", 100)
    path = analyse_file(small_tiles, source, tmp_path, outputs="dicom_annotations") / "nuclei.dcm"
    rings, measured = read_outlines(path)
    assert len(pydicom.dcmread(path).AnnotationGroupSequence) > 3  # more than there are types
    assert same_rings(rings, expected.outlines) and np.allclose(measured["Area"], expected.table["area_um2"])


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 1000), st.integers(1, 80), st.integers(1, 600))))
def test_overlapping_pieces_make_one_mask(tmp_path_factory, source, pieces):
    path, bounds = tmp_path_factory.mktemp("mask") / "mask.dcm", Box(0, 0, 1704, 1100)
    with open_slide(source) as slide:
        slide.bounds = bounds
        writer = segmentation.SegmentationWriter(path, Derivation(slide, slide.pixel_size(), "fast", {}))
    expected, random = np.zeros(bounds.shape, bool), np.random.default_rng(0)
    for left, top, width, height in sorted(pieces, key=lambda piece: piece[1]):
        box = Box(8 * left, top, 8 * (left + width), top + height).clip(bounds)
        mask = random.random(box.shape) < 0.3
        writer.add(segmentation.packed_parts(box, mask))
        writer.settle_above(top)
        expected[box.within(bounds)] |= mask
    writer.finish()
    writer.close()
    assert np.array_equal(read_mask(path), expected)
    used = sum(expected[frame.within(bounds)].any() for frame in bounds.cells(512, 512))
    assert pydicom.dcmread(path).NumberOfFrames == max(used, 1)


@pytest.mark.parametrize("shape", [(3, 2, 3), (600, 700, 3)])
def test_a_blank_slide_gets_an_empty_mask_and_replaces_earlier_results(analyzer, tissue, tmp_path, shape):
    analyse_file(analyzer, write_series(tmp_path / "in", tissue[0]), tmp_path, outputs="dicom")
    blank = np.full(shape, 240, np.uint8)
    folder = analyse_file(analyzer, write_series(tmp_path / "in", blank), tmp_path, outputs="dicom")
    levels = ["normalized-0.dcm", "normalized-1.dcm"][: 1 + (shape[0] > 512)]
    assert names(folder) == [*levels, "segmentation.dcm", "summary.json"]
    assert np.array_equal(read_mask(folder / "segmentation.dcm"), np.zeros(shape[:2], bool))
    with VendorSlide(folder / "normalized-0.dcm") as slide:
        assert np.array_equal(slide.read(slide.bounds), blank)


def test_a_stated_pixel_size_measures_but_the_results_still_overlay_their_source(analyzer, tissue, tmp_path):
    source = write_series(tmp_path / "in", tissue[0], mpp=29)
    folder = analyse_file(analyzer, source, tmp_path, 0.25, "dicom")
    assert np.allclose(read_outlines(folder / "nuclei.dcm")[1]["Area"], analyzer(tissue[0], 0.25).table["area_um2"])
    corner = np.array([[810.0, 523]])
    assert np.allclose(on_glass(folder / "segmentation.dcm", corner), on_glass(source, corner))


def test_malformed_identifiers_carry_over_and_are_never_printed(tissue, tmp_path):
    odd = {"PatientBirthDate": "1941-02-28", "PatientName": "Secret", "PatientSex": "W", "StudyInstanceUID": "Secret.1"}
    source = write_series(tmp_path / "in", tissue[0][:200], encoding="implicit", **odd)
    command = [sys.executable, "-m", "stainseg_monai", "run", source, "--output", tmp_path, "--outputs", "dicom"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not any(secret in done.stdout + done.stderr for secret in SECRETS)
    with pydicom.config.disable_value_validation():
        result = pydicom.dcmread(tmp_path / "base" / "nuclei.dcm")
        assert {keyword: result.get(keyword) for keyword in odd} == odd


def test_a_sample_that_lacks_required_attributes_still_gets_results(analyzer, real_data, tmp_path):
    folder = analyse_file(analyzer, real_data / "formats/slides/camelyon_overview.dcm", tmp_path, 0.5, "dicom")
    assert read_mask(folder / "segmentation.dcm").shape == (700, 1152)
    with VendorSlide(folder / "normalized-0.dcm") as slide:
        assert slide.bounds.shape == (700, 1152)


def test_dicom_outputs_are_refused_for_other_files_and_past_their_size(analyzer, tile_file, source, monkeypatch):
    output = tile_file.parent / "out"
    with pytest.raises(StainsegError, match=r"tile\.png: DICOM outputs need a DICOM slide"):
        analyse_file(analyzer, tile_file, output, 0.25, "dicom")
    monkeypatch.setattr(segmentation, "MAX_FRAMES", 3)
    with pytest.raises(StainsegError, match="holds up to"):
        analyse_file(analyzer, source, output, outputs="dicom")
    assert names(output) == []
