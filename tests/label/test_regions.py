import shutil
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.label_client import as_set, centred_in, read_outlines
from stainseg_monai import StainsegError
from stainseg_monai.apps.label.answers import asap_xml, write_image
from stainseg_monai.apps.label.regions import RegionAnalysis, prepared, requested_box
from stainseg_monai.apps.label.sampling import STRATEGIES, Sampler
from stainseg_monai.apps.label.studies import Study
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import ArraySlide
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.stain.synthetic import synthetic_tissue

CASE = "case 1.é"
LEICA = """<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="1000000" sizeY="600000"><image><pixels sizeX="512" sizeY="256">
<dimension sizeX="512" sizeY="256" r="0" ifd="0"/></pixels>
<view sizeX="256000" sizeY="128000" offsetX="320000" offsetY="160000"/>
<creationDate>2020-01-01T00:00:00Z</creationDate><device model="SCN400" version="1"/>
<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
<illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
</scanSettings></image></collection></scn>"""


def region_of(study, analyzer, box):
    return RegionAnalysis(prepared(analyzer, study.slide, PixelSize(0.5, 0.5)), study, box)


@pytest.fixture(scope="module")
def whole(slide, analyzer):
    study = Study(CASE, None, pixels := open_slide(slide[0]), pixels.bounds)
    return study, analyzer(slide[0], 0.5)


@settings(max_examples=12)
@given(st.integers(0, 1200), st.integers(0, 650), st.integers(1, 500), st.integers(1, 300))
def test_any_region_shows_what_the_whole_slide_does(whole, analyzer, x, y, width, height):
    study, result = whole
    box = requested_box(study, (x, y), (width, height))
    region, part = region_of(study, analyzer, box), box.within(study.bounds)
    assert as_set(region.nuclei().rings()) == as_set(centred_in(box, [ring[:-1] for ring in result.outlines]))
    assert np.array_equal(region.restained(), result.normalized[part])
    mask = region.mask()
    pairs = np.unique(np.stack([mask.ravel(), result.labels[part].ravel()]), axis=1)
    assert np.array_equal(mask > 0, result.labels[part] > 0)
    assert np.count_nonzero(pairs[0]) == mask.max() == np.count_nonzero(np.unique(result.labels[part]))


def test_coordinates_count_from_the_scanned_area_as_in_qupath(lab, submit, slide, analyzer):
    rgb = np.ascontiguousarray(slide[0][:256, :512])
    options = {"tile": (256, 256), "description": LEICA, "metadata": None}
    tifffile.imwrite(lab.studies.folder / "leica.scn", rgb, resolution=(2e4, 2e4), resolutionunit=3, **options)
    study, box = lab.studies.open("leica"), Box(60, 50, 400, 200)
    assert study.bounds == Box(0, 0, 512, 256)
    on_canvas = analyzer(study.slide.read(study.slide.bounds), 0.5).outlines
    expected = centred_in(box, [ring[:-1] - (640, 320) for ring in on_canvas])
    assert as_set(region_of(study, analyzer, box).nuclei().rings()) == as_set(expected)
    assert np.array_equal(open_slide(submit(box, image="leica").image).read(Box(0, 0, 340, 150)), rgb[50:200, 60:400])
    lab.corrections.withdraw("leica")
    assert Sampler(lab.studies, lab.corrections).next("random", analyzer, (512, 256), "leica").box == study.bounds


def test_a_dicom_file_is_a_slide(lab, real_data):
    shutil.copy(real_data / "formats/slides/highdicom_sm_image.dcm", lab.studies.folder / "scan.dcm")
    study = lab.studies.open("scan")
    assert "scan" in lab.studies.own_slides()
    assert lab.studies.pixel_size(study).x == pytest.approx(0.499)
    assert study.slide.read(study.on_slide(requested_box(study, (10, 20), (0, 0)))).shape == (30, 40, 3)


def test_a_region_past_the_limit_is_refused():
    vast = Study("vast", None, ArraySlide(np.zeros((1, 1, 3), np.uint8)), Box(0, 0, 50_000, 40_000))
    with pytest.raises(StainsegError, match=r"^vast: 50000×40000 is past the limit.*stainseg run"):
        requested_box(vast, (0, 0), (0, 0))


@given(st.text(st.characters(categories=("L", "P", "S", "Zs"))))
def test_any_name_stays_text_in_the_xml(name):
    ring = np.array([[0.5, 0], [100000, 0.5], [0.5, 7]])
    xml = asap_xml(
        Nuclei(ring, np.array([3]), np.zeros((0, 4), int)), [f"%d {name}"], name, f'H&E <"{name}">', Box(0, 0, 1, 1)
    )
    assert ElementTree.fromstring(xml)[0].get("Model") == name
    assert ElementTree.fromstring(xml)[0][0].get("Name") == f"%d {name}"
    assert np.array_equal(read_outlines(xml), [ring])


def test_a_png_is_refused_for_ids_that_it_cannot_hold(tmp_path):
    with pytest.raises(StainsegError, match=r"ask for \.tif"):
        write_image(tmp_path / "mask.png", np.array([[70_000]], np.uint32))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategies_offer_all_tissue_once_and_never_glass_or_labelled_regions(lab, submit, analyzer, strategy):
    sampler = Sampler(lab.studies, lab.corrections, seed=0)
    submit(Box(100, 20, 700, 300))
    offered = [sampler.next(strategy, analyzer, (640, 350), CASE).box for _ in range(3)]
    assert set(offered[:2]) == set(offered) == {Box(0, 350, 640, 700), Box(640, 350, 1280, 700)}
    for box in offered[:2]:
        submit(box)
    with pytest.raises(StainsegError, match="no unlabelled 640×350 region of tissue is left"):
        sampler.next(strategy, analyzer, (640, 350), CASE)


def test_uncertainty_goes_where_nuclei_are_unclear(lab, slide, analyzer, save_tiff):
    rgb = slide[0][:256, :1024].copy()
    rgb[:, 512:768] = cv2.GaussianBlur(rgb[:, 512:768], (0, 0), 3)
    save_tiff(lab.studies.folder / "blurred.tif", rgb)
    assert Sampler(lab.studies, lab.corrections).next("uncertainty", analyzer, (256, 256), "blurred").box.left == 512


@pytest.mark.parametrize(("labelled", "wanted"), [(CASE, "bluer"), ("bluer", CASE)])
def test_style_goes_to_the_stain_without_labels(lab, submit, analyzer, save_tiff, labelled, wanted):
    stains = np.array([[0.75, 0.62, 0.22], [0.10, 0.80, 0.59]])
    save_tiff(lab.studies.folder / "bluer.tif", synthetic_tissue(700, 1280, seed=4, stains=stains)[0])
    (lab.studies.folder / "damaged.svs").write_bytes(b"II*\0")
    submit(Box(0, 0, 256, 256), image=labelled)
    assert Sampler(lab.studies, lab.corrections, seed=0).next("style", analyzer, (256, 256)).image == wanted


@pytest.mark.parametrize("tag", range(1, 9))
def test_an_image_with_an_orientation_lies_as_qupath_shows_it(lab, tissue, tag):
    tifffile.imwrite(lab.studies.folder / "turned.tif", tissue[0], extratags=[("Orientation", "H", 1, tag)])
    study = lab.studies.open("turned")
    assert study.bounds.shape == tissue[0].shape[:2]
    assert np.array_equal(study.slide.read(Box(30, 10, 200, 90)), tissue[0][10:90, 30:200])


def test_images_that_come_and_go_are_noticed_at_once(lab):
    studies = lab.studies
    assert studies.names() == studies.own_slides() == ["case 1.é", "tile"]
    renamed = (studies.folder / "tile.png").rename(studies.folder / "other.png")
    assert studies.names() == studies.own_slides() == ["case 1.é", "other"]
    assert studies.path("other") == renamed
