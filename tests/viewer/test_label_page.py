"""The Label server's page, in Chromium, against the real MONAI Label server."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

from benchmarks.label_client import Refused, read_outlines, running_server
from stainseg_monai.apps.label.workspace import Workspace
from stainseg_monai.core.geometry import Box
from stainseg_monai.stain.synthetic import synthetic_tissue

LABEL_PYTHON = os.environ.get("STAINSEG_LABEL_PYTHON", Path(__file__).parents[2] / ".venv-label" / "bin" / "python")
CASE = "case 1 & é"
CENTRE, SCALE = np.array([300, 200]), 0.125  # of the view, in the slide's pixels and in µm a screen pixel
REGION = Box(210, 130, 390, 280)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    for seed, name in enumerate((CASE, "case 2")):
        rgb, _ = synthetic_tissue(520, 780, seed=seed)
        tifffile.imwrite(folder / f"{name}.tif", rgb, resolution=(2e4, 2e4), resolutionunit="CENTIMETER")
    return folder


@pytest.fixture(scope="module")
def client(browser, studies, tmp_path_factory):
    with running_server(studies, tmp_path_factory.mktemp("server") / "log", python=LABEL_PYTHON) as (started, _):
        yield started


class Editor:
    """The page, worked with the mouse and keys. Points are in the slide's pixels."""

    def __init__(self, page, port):
        self.page, self.url = page, f"http://127.0.0.1:{port}/"
        page.set_default_timeout(120_000)

    def open(self):
        self.page.goto("about:blank")
        self.page.goto(f"{self.url}?slide=case+1+%26+é#x={CENTRE[0]}&y={CENTRE[1]}&scale={SCALE}")
        self.page.wait_for_selector("#tools button")
        self.page.wait_for_load_state("networkidle")

    def draw_region(self):
        self.open()
        self.stroke("b", [REGION[:2], REGION[2:]])
        self.wait_for_outlines()
        self.open()  # back to the known view

    def wait_for_outlines(self):
        self.page.wait_for_function("() => /^[1-9].*not yet/.test(document.getElementById('draft-state').textContent)")

    def stroke(self, key, points):
        self.page.keyboard.press(key)
        first, *rest = ((np.array(points) - CENTRE) * 0.5 / SCALE + (490, 400)).tolist()
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    @property
    def draft(self):
        stored = self.page.evaluate("Object.entries(localStorage).filter(([key]) => key.includes('draft'))")
        return json.loads(stored[0][1]) if stored else None

    @property
    def shapes(self):
        return [shapely.Polygon(shape["ring"]) for shape in self.draft["shapes"]]

    def shape_at(self, point):
        (found,) = (shape for shape in self.shapes if shape.contains(shapely.Point(point)))
        return found

    def lone_nucleus(self):
        """The centre of the one furthest from its neighbours and the region's edge."""
        shapes, edge = self.shapes, shapely.box(*REGION).exterior
        loneliest = max(shapes, key=lambda one: min(one.distance(other) for other in [*shapes, edge] if other != one))
        return np.array(loneliest.centroid.coords[0])


def circle(centre, radius):
    angles = np.linspace(0, 2 * np.pi, 20)
    return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def overlap(first, second):
    return first.intersection(second).area / first.union(second).area


@pytest.fixture
def editor(page, client):
    return Editor(page, client.port)


def test_training_without_labels_is_refused_with_the_reason(editor):
    editor.open()
    editor.page.click("#train")
    editor.page.wait_for_selector(".notice:has-text('too few labels')")
    assert editor.page.is_enabled("#train")


def test_a_drawn_region_gets_the_outlines_that_other_clients_get(editor, client):
    editor.draw_region()
    expected = read_outlines(client.annotate(CASE, REGION))
    assert editor.draft["box"] == list(REGION) and len(expected) > 10
    assert all(overlap(a, shapely.Polygon(b)) > 0.97 for a, b in zip(editor.shapes, expected, strict=True))


def test_each_tool_edits_the_nucleus_under_it_and_can_be_undone(editor):
    editor.draw_region()
    start, centre = editor.draft, editor.lone_nucleus()
    count, whole = len(editor.shapes), editor.shape_at(centre)
    left, right = centre - (2.5, 0), centre + np.array([2.5, 0])

    editor.stroke("x", [centre - (0, 14), centre, centre + np.array([0, 14])])
    halves = editor.shape_at(left), editor.shape_at(right)
    assert len(editor.shapes) == count + 1 and not halves[0].intersects(halves[1])
    assert overlap(shapely.union_all(halves), whole) > 0.9

    editor.stroke("m", [left, right])
    assert len(editor.shapes) == count and overlap(editor.shape_at(centre), whole) > 0.93

    editor.stroke("r", circle(centre, 5))
    assert len(editor.shapes) == count and overlap(editor.shape_at(centre), shapely.Point(centre).buffer(5)) > 0.88

    editor.stroke("d", [centre])
    assert len(editor.shapes) == count - 1

    editor.stroke("a", np.vstack([circle(centre, 7), circle(centre, 8)[1:6]]))  # a hand overshoots
    assert editor.shape_at(centre).is_valid and overlap(editor.shape_at(centre), shapely.Point(centre).buffer(7)) > 0.8

    edited = editor.draft
    for _ in range(5):
        editor.page.keyboard.press("Control+z")
    assert editor.draft == start
    for _ in range(5):
        editor.page.keyboard.press("Control+y")
    assert editor.draft == edited
    editor.page.reload()
    editor.page.wait_for_selector(f"#draft-state:has-text('{count} nuclei')")
    assert editor.draft == edited


def test_an_edit_that_makes_no_sense_is_explained_and_changes_nothing(editor):
    editor.draw_region()
    before, centre = editor.draft, editor.lone_nucleus()
    first, last = (shape.centroid.coords[0] for shape in (editor.shapes[0], editor.shapes[-1]))
    mistakes = {
        "outside the region": ("a", circle((195, 200), 6)),
        "too large": ("a", circle(CENTRE, 60)),
        "right across": ("x", [centre, centre + 1]),
        "too far apart": ("m", [first, last]),
    }
    for message, (key, points) in mistakes.items():
        editor.stroke(key, points)
        assert message in editor.page.inner_text("#notices")
    editor.page.once("dialog", lambda dialog: dialog.dismiss())
    editor.stroke("d", [centre])
    editor.page.keyboard.press("n")
    editor.page.keyboard.press("Control+z")
    assert editor.draft == before


def test_a_submission_stores_the_outlines_their_types_and_what_was_not_judged(editor, studies):
    editor.draw_region()
    centre, corner = editor.lone_nucleus(), np.array([240, 250])
    editor.stroke("s", [centre])
    editor.page.keyboard.press("3")
    editor.stroke("i", circle(corner, 16))
    drawn = editor.shape_at(centre)
    editor.page.keyboard.press("Control+Enter")
    editor.page.wait_for_selector(".notice:has-text('Submitted')")
    assert editor.draft is None

    region = Workspace(studies).corrections.regions()[-1]
    labels, types = tifffile.imread(region.label), tifffile.imread(region.types)
    at_centre, at_corner = (tuple((point - REGION[:2]).astype(int)[::-1]) for point in (centre, corner))
    assert (region.slide, region.box) == (CASE, REGION)
    assert (labels == labels[at_centre]).sum() == pytest.approx(drawn.area, rel=0.06)
    assert region.classes[types[at_centre] - 1] == "stromal"
    assert labels[at_corner] == -1


def test_suggested_regions_are_trained_on_and_an_earlier_round_comes_back(editor, client):
    page = editor.page
    editor.open()
    for _ in range(3):
        page.keyboard.press("n")
        page.wait_for_selector("#draft-state:text-matches('^[1-9].*not yet')")
        # A lab that counts every nucleus as immune gives the model something to learn.
        kinds = "for (const key of Object.keys(localStorage)) localStorage[key] = localStorage[key].replace"
        page.evaluate(kinds + """(/"kind":"\\w+"/g, '"kind":"immune"')""")
        page.reload()
        page.wait_for_selector("#tools button")
        page.click("#submit")
        page.wait_for_selector(".notice:has-text('Submitted')")
    page.route("**/train/stainseg_fast?", lambda route: route.continue_(post_data='{"max_epochs": 1}'), times=1)
    page.click("#train")
    page.wait_for_selector("#progress[max='25']")
    verdict = page.wait_for_selector("#rounds li:has-text('Round 1')").inner_text()
    assert "In use" in verdict and "typed right went from" in verdict
    (entry,) = client.info()["train_stats"]["stainseg_fast"]["rounds"]
    assert entry["types_after"] > entry["types_before"] + 0.05
    page.click("text=Use round 0")
    page.wait_for_selector("text=Use round 1")
    assert client.info()["train_stats"]["stainseg_fast"]["served"] == 0


@pytest.mark.parametrize("path", ["/viewer/slide?slide=case+2", "/info/", "/static/label/main.js"])
def test_other_origins_are_refused(client, path):
    assert client.send("GET", path, headers={"Origin": f"http://127.0.0.1:{client.port}"})
    with pytest.raises(Refused, match="403"):
        client.send("GET", path, headers={"Origin": "http://localhost:1"})
