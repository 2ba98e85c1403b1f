import json

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.label_client import outlines_of, submitted_xml
from stainseg_monai import StainsegError
from stainseg_monai.apps.label.corrections import Region
from stainseg_monai.apps.label.held_back import divide
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores

CASE = "case 1.é"
PATCH = Box(100, 60, 400, 260)


def square(x, y, side):
    return np.array([[x, y], [x + side, y], [x + side, y + side], [x, y + side]])


def test_outlines_survive_the_trip_through_qupath(submit, tissue, analyzer):
    found = analyzer(tissue[0], 0.25).labels
    region = submit(None, outlines_of(found), image="tile", mpp=0.25)
    labels, sent = tifffile.imread(region.label), found[region.box.within(Box(0, 0, 810, 523))]
    assert segmentation_scores(sent, labels)["aji"] > 0.98
    assert labels.max() == found.max()


def test_a_patch_keeps_its_pixels_and_place_and_takes_its_slides_pixel_size(lab, submit, slide, tmp_path):
    rgb, name = slide[0][60:260, 100:400], f"{CASE}-patch-100_60_300_200"
    # A pixel wider than its label says, as when the rectangle's edge lies between pixels.
    Image.fromarray(slide[0][60:260, 100:401]).save(tmp_path / "patch.png")
    lab.studies.add(name, tmp_path / "patch.png")
    region = submit(PATCH, image=name)
    assert (region.slide, region.box, region.mpp) == (CASE, PATCH, 0.5)
    assert np.array_equal(read_image(region.image), rgb)
    assert np.array_equal(tifffile.imread(region.label), tifffile.imread(submit(PATCH).label))


def test_nuclei_that_reach_in_from_outside_are_not_taught_as_background(submit):
    labels = tifffile.imread(submit(Box(0, 60, 300, 260), [square(50, 150, 14), square(294, 150, 14)]).label)
    assert labels.max() == 1
    assert (labels[90:104, 294:] < 0).all()
    assert (labels[20:180, :5] == 0).all()  # nothing reaches in across the slide's own edge


def test_each_of_qupaths_shapes_is_read_as_drawn(submit):
    closed = (
        [*square(200, 100, 20), (200, 100)],
        [*square(205, 105, 6), (205, 105)],
        [*square(230, 100, 10), (230, 100)],
    )
    others = (
        ("Nuclei", "Ellipse", [(150, 100), (170, 110), (150, 120), (130, 110)]),
        ("Tumor", "Geometry", np.concatenate(closed)),
        ("Nuclei", "Polyline", square(130, 200, 20)),
        ("Stroma", "Rectangle", square(110, 70, 180)),
        ("Ignore*", "Rectangle", square(320, 150, 50)),
    )
    labels = tifffile.imread(submit(PATCH, [square(330, 160, 12)], others).label)
    assert np.bincount(labels[labels > 0])[1:] == pytest.approx([np.pi * 20 * 10, 20**2 + 10**2], rel=0.02)
    assert (labels[91:140, 221:270] < 0).all()


def test_a_whole_slide_is_learnt_only_inside_its_regions(lab, submit, slide, save_tiff):
    save_tiff(lab.studies.folder / "large.tif", np.tile(slide[0], (4, 1, 1)))
    with pytest.raises(StainsegError, match=r"label for large: does not say which parts.*Region\*"):
        submit(None, image="large")
    submit(None, others=[("Region*", "Rectangle", square(x, 100, 200)) for x in (50, 700)], image="large")
    assert [region.box[:2] for region in lab.corrections.regions()] == [(50, 100), (700, 100)]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (b"", "cannot be read"),
        (b"<Annotations/>", "not ASAP XML"),
        (submitted_xml([]), "no outline"),
        (submitted_xml([square(10, 10, 500)]), "no outline of a nucleus's size"),
        (submitted_xml([square(5000, 10, 12)]), "lie outside"),
        (submitted_xml([square(1750, 10, 12)], Box(1700, 0, 1900, 200)), "select a rectangle inside"),
        (submitted_xml([square(102, 102, 6)], Box(100, 100, 112, 112)), "too small"),
        (submitted_xml([square(110, 70, 12)], PATCH).replace(b'W="300"', b'W="wide"'), "not whole numbers"),
    ],
)
def test_a_bad_label_is_refused_and_leaves_nothing(lab, tmp_path, xml, message):
    (tmp_path / "bad.xml").write_bytes(xml)
    with pytest.raises(StainsegError, match=f"^the label for {CASE}: .*{message}"):
        lab.corrections.add(CASE, tmp_path / "bad.xml")
    assert not any((lab.folder / "corrections").iterdir())


def test_no_label_is_ever_overwritten_or_deleted(lab, submit):
    first = submit(PATCH).label.read_bytes()
    submit(PATCH, [square(150, 100, 12)])
    lab.corrections.withdraw(CASE)
    assert submit(PATCH).label.parent.name == "000003"
    assert len(lab.corrections.regions()) == 1
    assert (lab.folder / "corrections/withdrawn/000001/labels0.tif").read_bytes() == first


def test_a_correction_from_a_newer_release_is_refused(lab, submit):
    folder = submit(PATCH).label.parent.rename(lab.folder / "corrections" / "000002")
    (folder / "correction.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(StainsegError, match="newer stainseg"):
        lab.corrections.all()


def test_pixel_size_comes_from_the_request_then_the_file_then_the_server(lab):
    with pytest.raises(StainsegError, match=r"^tile: records no usable pixel size.*--mpp"):
        lab.studies.pixel_size(lab.studies.open("tile"))
    studies = Workspace(lab.studies.folder, mpp=0.3).studies
    studies.add("sent", studies.path("tile"), mpp=0.2)
    asked = [("tile", None), ("sent", None), (CASE, None), (CASE, 0.4)]
    assert [studies.pixel_size(studies.open(name), mpp).x for name, mpp in asked] == [0.3, 0.2, 0.5, 0.4]


@pytest.mark.parametrize("name", [CASE, "../outside", ".hidden", "a/b", "x" * 300])
def test_an_upload_cannot_replace_a_slide_or_leave_its_folder(lab, name):
    before = set(lab.studies.folder.rglob("*"))
    with pytest.raises(StainsegError, match=r"name"):
        lab.studies.add(name, lab.studies.path("tile"))
    assert set(lab.studies.folder.rglob("*")) == before


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 40)), min_size=1, max_size=4))
def test_tissue_is_used_once_and_stays_on_its_side_however_it_is_resubmitted(tmp_path_factory, corners):
    folder, whole = tmp_path_factory.mktemp("regions"), Box(0, 0, 700, 100)

    def uses(boxes):
        counts = {"train": np.zeros(whole.shape, int), "validation": np.zeros(whole.shape, int)}
        for index, box in enumerate(boxes):
            tifffile.imwrite(folder / f"{index}.tif", np.zeros(box.shape, np.int32))
        for part in divide([Region("s", box, 0.5, folder, folder / f"{i}.tif") for i, box in enumerate(boxes)]):
            counts[part.split][part.region.box.within(whole)] += part.labels >= 0
        return counts

    boxes = [Box(x, y, x + 300, y + 60) for x, y in corners]
    covered = np.zeros(whole.shape, bool)
    for box in boxes:
        covered[box.within(whole)] = True
    at_once, in_parts = uses([whole]), uses(boxes)
    assert 0.15 < at_once["validation"].mean() < 0.35
    assert all(np.array_equal(in_parts[split], at_once[split] * covered) for split in at_once)


def test_a_nucleus_is_held_back_whole_or_not_at_all(submit):
    region = submit(Box(0, 0, 1000, 500))
    learnt, held = divide([region])
    labels = tifffile.imread(region.label)
    assert np.array_equal(np.maximum(learnt.labels, held.labels), labels)
    assert learnt.nuclei + held.nuclei == len(np.unique(labels[labels > 0]))


def test_classes_are_kept_and_a_correction_without_them_still_opens(lab, submit):
    region = submit(PATCH, [square(150, 100, 12)], [("Tumor", "Polygon", square(200, 100, 12))])
    assert region.classes == ("Tumor",)
    assert np.array_equal(tifffile.imread(region.types), tifffile.imread(region.label) == 2)
    folder = region.label.parent.rename(lab.folder / "corrections" / "000002")
    record = json.loads((folder / "correction.json").read_text())
    del record["classes"]
    (folder / "correction.json").write_text(json.dumps(record))
    assert [(each.types, each.classes) for each in lab.corrections.regions()] == [(None, ())]
