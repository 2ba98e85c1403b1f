"""report.html in Chromium."""

import csv
import json

import numpy as np
import pytest
import tifffile

from stainseg_monai import Analyzer
from stainseg_monai.analysis.outputs import analyse_file
from stainseg_monai.cli import main
from stainseg_monai.stain.flags import FLAGS
from stainseg_monai.stain.synthetic import synthetic_tissue

RINGS_IN_FIELD = "field => [...field.querySelectorAll('.outlines path')].map(p => p.getAttribute('d')).join('')"


@pytest.fixture
def result(page, cohort):
    folder = cohort / "case 1 & é"
    page.goto((folder / "report.html").as_uri())
    return folder, json.loads((folder / "summary.json").read_text())


def test_types_and_regions_stand_beside_their_counts(page, result):
    _, summary = result
    for name, count in summary["types"].items():
        assert page.locator("#types tr", has_text=name).locator("td").first.inner_text() == f"{count:,}"
    for region, row in zip(summary["regions"], page.locator("#regions tbody tr").all(), strict=True):
        assert row.locator("th").inner_text() == region["region"]
        assert row.locator("td").nth(2).inner_text() == f"{region['nuclei']:,}"
        picture, outline = (row.locator(part).bounding_box() for part in ("svg", "path"))
        assert (outline["x"] - picture["x"] > picture["width"] / 3) == (region["region"] == "right")
    assert page.locator("#map .name").all_inner_texts() == ["<b>left</b>", "right"]


def test_ink_is_flagged_measured_and_tinted_where_it_lies(page, result):
    assert FLAGS["pen"] in page.locator(".notice", has_text="pen").inner_text()
    assert f"{result[1]['quality']['ink_mm2']:.3g}" in page.locator("#areas tr", has_text="ink").inner_text()
    opacity = """(image, points) => {
        const canvas = new OffscreenCanvas(1100, 700).getContext('2d');
        canvas.drawImage(image, 0, 0, 1100, 700);
        return points.map(([x, y]) => canvas.getImageData(x, y, 1, 1).data[3] > 0);
    }"""
    assert page.locator(".tint").evaluate(opacity, [[850, 610], [300, 300]]) == [True, False]


def test_the_switch_hides_the_outlines_and_the_overview_leads_to_each_field(page, result):
    assert page.locator(".outlines").first.is_visible()
    page.get_by_label("Show outlines").uncheck()
    assert not page.locator(".outlines").first.is_visible()
    assert page.locator("#map rect").count() == page.locator("[id^=field-]").count() > 0
    page.locator("#map a").first.click()
    assert page.url.endswith("#field-1")


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (700, "print")])
def test_the_page_fits_a_phone_and_paper(page, result, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_field_shows_other_tiles_nuclei_and_an_unchanged_picture_is_called_so(page, tmp_path):
    rgb, _ = synthetic_tissue(384, 384, seed=2)
    tifffile.imwrite(tmp_path / "a.tif", rgb, resolution=(1e4 / 0.45,) * 2, resolutionunit="CENTIMETER")
    analyzer = Analyzer(normalizer="none", tile_size=94, device="cpu")
    folder = analyse_file(analyzer, tmp_path / "a.tif", tmp_path, 0.5, "report,geojson,table")
    page.goto((folder / "report.html").as_uri())
    assert "fter normalization" not in (text := page.inner_text("body"))
    assert "The stated 0.5 µm was used, although the file records 0.45 µm" in text
    assert "standard: one pass" in text

    field = page.locator("#field-1")
    corner = np.array(field.locator("svg").get_attribute("viewBox").split()[:2], int)
    rings = [f["geometry"]["coordinates"][0] for f in json.loads((folder / "nuclei.geojson").read_text())["features"]]
    reaching_in = sum(((ring >= corner) & (ring < corner + 94)).all(axis=1).any() for ring in map(np.array, rings))
    rows = csv.DictReader((folder / "nuclei.csv").read_text().splitlines())
    centres = np.array([[row["x_px"], row["y_px"]] for row in rows], float)
    centred = ((centres >= corner) & (centres < corner + 94)).all(axis=1).sum()
    assert field.evaluate(RINGS_IN_FIELD).count("M") == reaching_in > centred
    assert f": {centred} nuclei" in field.inner_text()


def test_a_cohorts_report_links_back_to_its_page(page, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((32, 32, 3), 244, np.uint8))
    assert main(["run", str(tmp_path), f"--output={tmp_path / 'out'}", "--mpp=0.5"]) == 0
    page.goto((tmp_path / "out/a/report.html").as_uri())
    page.get_by_role("link", name="All results").click()
    assert page.url == (tmp_path / "out/cohort.html").as_uri()
