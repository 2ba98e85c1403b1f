"""The page of `stainseg view`, in Chromium, against the real server."""

import csv
import io
import json
import os
import subprocess
import sys
from urllib.parse import parse_qsl, quote, urlsplit

import numpy as np
import pytest
from PIL import Image, ImageColor

CASE = "case 1 & é"
MIDDLE = np.array([490, 400])  # of the map, in the window


def show(page, url, place="", slide=CASE):
    page.goto("about:blank")
    page.goto(f"{url}?slide={quote(slide)}#{place}")
    settle(page)


def settle(page):
    page.wait_for_selector("#nuclei[aria-busy=false]")


def address(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def pixels(page):
    """The middle of the map, clear of its controls, once it is drawn."""
    page.wait_for_load_state("networkidle")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shot = page.screenshot(clip={"x": 190, "y": 200, "width": 600, "height": 400})
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)


def count_of(colour, rgb):
    return (abs(rgb - ImageColor.getrgb(colour)).max(axis=2) < 30).sum()


@pytest.fixture
def url(serve, cohort):
    return serve(cohort)


@pytest.fixture
def rows(cohort):
    with (cohort / CASE / "nuclei.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_click_shows_the_measurements_of_the_nucleus_under_it(page, url, rows):
    row = min(rows, key=lambda row: abs(float(row["x_px"]) - 380) + abs(float(row["y_px"]) - 260))
    show(page, url, "x=300&y=200&scale=0.25")
    page.mouse.click(*(MIDDLE + 2 * (np.array([row["x_px"], row["y_px"]], float) - (300, 200))).tolist())
    assert page.wait_for_selector("#nucleus h2").inner_text() == f"Nucleus {row['id']}"
    shown = dict(line.split("\t") for line in page.inner_text("#nucleus table").splitlines())
    assert float(shown["Area, µm²"]) == pytest.approx(float(row["area_um2"]), rel=0.01)
    assert shown["Type"] == row["type"]


def test_the_scale_bar_is_as_long_as_it_says(page, url):
    show(page, url, "x=300&y=200&scale=0.25")
    length, unit = page.inner_text(".ol-scale-line-inner").split()
    assert unit in ("μm", "µm")
    assert page.locator(".ol-scale-line-inner").bounding_box()["width"] == pytest.approx(int(length) / 0.25, abs=1)


def test_outlines_have_their_types_colour_and_switch_off(page, url):
    show(page, url, "x=400&y=300&scale=0.25")
    types = page.request.get(f"{url}viewer/slide", params={"slide": CASE}).json()["types"]
    commonest = max(types, key=lambda kind: kind["count"])
    assert count_of(commonest["colour"], pixels(page)) > 1000
    page.uncheck(f"#types label:has-text('{commonest['name']}') input")
    settle(page)
    assert count_of(commonest["colour"], pixels(page)) == 0
    page.check(f"#types label:has-text('{commonest['name']}') input")
    page.keyboard.press("o")
    assert count_of(commonest["colour"], pixels(page)) == 0


def test_outlines_become_a_density_map_when_zoomed_out(page, url):
    show(page, url, "x=550&y=350&scale=0.7&colour=density")
    assert "Click a nucleus" in page.inner_text("#nuclei-state") and page.is_hidden("#scale")
    page.click(".ol-zoom-out")
    page.wait_for_selector("#scale:has-text('Nuclei per mm²')")
    settle(page)
    mapped = pixels(page)
    page.keyboard.press("o")
    assert abs(mapped - pixels(page))[150:250, 200:400].mean() > 20


def test_the_swipe_shows_the_original_left_of_the_normalized_stain(page, url):
    views = {}
    for stain in ("original", "normalized", "swipe"):
        page.goto("about:blank")
        page.goto(f"{url}?slide={quote(CASE)}#x=250&y=300&scale=0.25&nuclei=off&stain={stain}")
        views[stain] = pixels(page)
    assert abs(views["original"] - views["normalized"]).mean() > 2
    assert (views["swipe"][:, :280] == views["original"][:, :280]).all()
    assert (views["swipe"][:, 320:] == views["normalized"][:, 320:]).all()
    page.mouse.move(*MIDDLE.tolist())
    page.mouse.down()
    page.mouse.move(100, 400, steps=3)
    page.mouse.up()
    assert (pixels(page) == views["normalized"]).all()


def test_a_link_brings_back_the_place_and_its_colouring(page, url):
    show(page, url, "x=300&y=200&scale=0.25")
    overview = page.locator(".overview").bounding_box()
    page.mouse.click(overview["x"] + overview["width"] * 0.75, overview["y"] + overview["height"] / 2)
    page.wait_for_function("() => !location.hash.includes('x=300')")
    page.select_option("#colour", "area_um2")
    settle(page)
    assert (int(address(page)["x"]), int(address(page)["y"])) == pytest.approx((825, 350), abs=7)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#copy-link")
    link, before = page.evaluate("navigator.clipboard.readText()"), pixels(page)
    show(page, url, urlsplit(link).fragment)
    assert page.input_value("#colour") == "area_um2"
    assert np.corrcoef(pixels(page).ravel(), before.ravel())[0, 1] > 0.9


def test_regions_are_named_as_text_and_lead_to_their_place(page, url, rows):
    show(page, url)
    left = page.locator("#regions li", has_text="<b>left</b>")
    assert f"{sum(float(row['x_px']) < 500 for row in rows)} nuclei" in left.inner_text()
    left.locator("button").click()
    page.wait_for_function("() => !location.hash.includes('x=550')")
    height_um = 700 * 0.5
    assert float(address(page)["scale"]) == pytest.approx(height_um / 752, rel=0.01)
    assert 250 <= int(address(page)["x"]) < 400


def test_ink_is_marked_on_the_slide_and_explained(page, url):
    show(page, url, "x=875&y=610&scale=0.25")
    assert "Ink" in page.inner_text("#left-out") and "ink" in page.inner_text("#flags")
    marked = pixels(page)
    page.uncheck("#left-out input")
    change = abs(marked - pixels(page)).max(axis=2)
    assert change[150:250, 200:400].min() > 30 and change[:40].max() == 0


def test_a_cohorts_slides_are_chosen_from_a_list(page, url):
    show(page, url)
    page.select_option("#slides", "glass")
    page.wait_for_selector("#facts:has-text('0 nuclei in 0 mm²')")


def test_the_command_opens_the_browser_on_an_old_result_whose_slide_has_gone(page, old_result, tmp_path):
    (old_result / "tile.png").unlink()
    opened, asked = tmp_path / "opened.json", []
    script = tmp_path / "browser.py"
    script.write_text(f"import json, sys; json.dump(sys.argv[1], open({str(opened)!r}, 'w')); print('opened')")
    command = [sys.executable, "-m", "stainseg_monai", "view", str(old_result)]
    environment = {**os.environ, "BROWSER": f"{sys.executable} {script} %s"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            announcement, _ = server.stdout.readline(), server.stdout.readline()
            url = json.loads(opened.read_text())
            assert url in announcement
            page.on("request", lambda request: asked.append(request.url))
            show(page, url, slide="tile")
        finally:
            server.kill()
    assert "tile.png, has moved" in page.inner_text("#notices")
    assert "normalized" in page.inner_text("#stain")
    assert all(each.startswith(url) for each in asked), "the page must work offline"


def test_the_page_fits_a_phone(page, url):
    page.set_viewport_size({"width": 390, "height": 800})
    show(page, url)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("#map").bounding_box()["height"] > 400
