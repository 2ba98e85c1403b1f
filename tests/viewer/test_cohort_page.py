"""`cohort.html` in Chromium."""

import json
from datetime import date

import pytest

from stainseg_monai.cohort.files import CohortFiles
from stainseg_monai.cohort.members import DONE, FAILED, Member
from stainseg_monai.cohort.outliers import EXPLANATIONS
from stainseg_monai.core.ownership import Guard

LONG_NAME = "TCGA-A7-A13E-01Z-00-DX1.891954FF-316A-4562-AA14-429631944F22.svs"
NUCLEI = {
    "case10.svs": 1_002_374,
    "case2.svs": 998_000,
    "Case9.svs": 1_100_000,
    "case1.svs": 98_500,
    LONG_NAME: 950_000,
}
SCRIPT = "<script>document.title = 'ran'</script>"


def write_cohort(folder):
    members = [Member("cut.svs", status=FAILED, error="cut.svs: the file is truncated or damaged; copy it again")]
    for number, (name, nuclei) in enumerate(NUCLEI.items()):
        summary = {
            **{"input": name, "source_id": "", "nuclei": nuclei, "tissue_mm2": 200.0, "mpp": 0.2527},
            "mpp_source": "file" if number else "stated",
            "settings": {"model": "fast", "normalizer": "guided"},
            "types": {"epithelial": nuclei // 2, "immune": nuclei // 5, "stromal": nuclei * 3 // 10},
            "measures": {"nuclei_per_mm2": nuclei / 200},
            "flags": ["blur", "pen"] if name == "case2.svs" else [],
            "quality": {"tissue_colour_lab": [60, 25 + number, -10]},
        }
        (folder / f"result{number}").mkdir()
        (folder / f"result{number}/summary.json").write_text(json.dumps(summary))
        columns = {"hospital": ["Utrecht", "St Mary's"][number % 2], "age": f"{72 - 16 * number}", "arm": "control"}
        members.append(Member(name, columns=columns | {"note": SCRIPT}, status=DONE, folder=f"result{number}"))
    CohortFiles(folder, Guard()).write(members, may_be_a_part=False)
    return folder / "cohort.html"


@pytest.fixture
def opened(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := write_cohort(tmp_path).as_uri())
    assert requests == [address]
    return page


def names(page):
    return page.locator("tbody th:visible").all_inner_texts()


def test_it_opens_in_natural_order_with_its_date_and_its_flags_explained(opened):
    assert names(opened) == ["case1.svs", "case2.svs", "Case9.svs", "case10.svs", LONG_NAME]
    assert opened.title() == f"Cohort of 6, {date.today().isoformat()}"
    explained = opened.locator("#flags dd").all_inner_texts()
    assert sorted(explained) == sorted(EXPLANATIONS[flag] for flag in ("blur", "pen", "low density"))


def test_a_click_on_a_heading_sorts_by_value(opened):
    opened.get_by_role("button", name="Nuclei", exact=True).click()
    assert names(opened) == sorted(NUCLEI, key=NUCLEI.get)
    opened.locator("[aria-sort] button").press("Enter")
    assert names(opened) == sorted(NUCLEI, key=NUCLEI.get, reverse=True)
    opened.get_by_role("button", name="age").click()
    assert names(opened) == list(reversed(NUCLEI))


def test_filters_combine_text_and_flags(opened):
    opened.fill("#search", "mary CASE")
    assert names(opened) == ["case1.svs", "case2.svs"]
    opened.select_option("#flag", "blur")
    assert names(opened) == ["case2.svs"]
    assert "Showing 1 of 5" in opened.inner_text("#shown")


@pytest.mark.parametrize(("media", "width"), [("screen", 1280), ("screen", 800), ("screen", 340), ("print", 950)])
def test_no_number_breaks_and_nothing_overflows(media, width, opened):
    """950 pixels is the long side of Letter paper, within the page's margins."""
    opened.emulate_media(media=media)
    opened.set_viewport_size({"width": width, "height": 800})
    fits = """cell => {
        const text = document.createRange();
        text.selectNodeContents(cell.lastChild);
        const lines = text.getClientRects();
        return lines.length === 1 && lines[0].right <= cell.getBoundingClientRect().right + 1;
    }"""
    assert opened.locator("td.n").evaluate_all(f"cells => cells.map({fits})") == [True] * 8 * len(NUCLEI)
    assert opened.evaluate("document.documentElement.scrollWidth") <= width
    assert opened.locator("form").is_visible() == (media == "screen")


def test_a_phone_sorts_by_a_menu(opened):
    opened.set_viewport_size({"width": 375, "height": 700})
    opened.select_option("#order", label="Nuclei ▼")
    assert names(opened)[0] == "Case9.svs"
