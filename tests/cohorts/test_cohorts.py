import csv
import json
import os
import re
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

from stainseg_monai.cli import main
from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.cohorts.running import contents, make_cohort, words
from tests.io.slides import leica_slide


def table(output, name="cohort.csv"):
    with (output / name).open(encoding="utf-8-sig") as file:
        return {row["input"]: row for row in csv.DictReader(file)}


def written(output):
    return {file.parent.name: file.stat().st_ino for file in output.glob("*/summary.json")}


def test_a_bad_slide_is_named_and_a_rerun_does_only_what_is_left(tmp_path, capsys):
    inputs, output = make_cohort(tmp_path / "patient Doe", 5), tmp_path / "out"
    whole = (inputs / "slide1.png").read_bytes()
    (inputs / "slide1.png").write_bytes(whole[:4000])
    assert main(words(inputs, output)) == 1
    assert capsys.readouterr().err.endswith("1 of 5 inputs failed, as named above: slide1.png\n")
    assert [row["status"] for row in table(output).values()] == ["done", "failed", "done", "done", "done"]
    assert table(output)["slide1.png"]["error"].startswith("slide1.png: is truncated")
    assert not any(b"patient Doe" in content for content in contents(output).values() if content)

    before = written(output)
    (inputs / "slide1.png").write_bytes(whole)
    (output / "slide2/nuclei.csv").unlink()
    shutil.copy(inputs / "slide0.png", inputs / "slide3.png")
    assert main(words(inputs, output)) == 0
    assert {name for name, _ in written(output).items() - before.items()} == {"slide1", "slide2", "slide3"}
    assert {row["status"] for row in table(output).values()} == {"done"}
    assert table(output)["slide3.png"]["nuclei"] == table(output)["slide0.png"]["nuclei"]


@pytest.mark.parametrize(
    "change",
    ["--mpp 0.45", "--model fast-research", "--normalizer reinhard", "--outputs table", "--reference", "--region"],
)
def test_another_setting_or_other_content_behind_one_is_redone(change, tmp_path):
    inputs, output, file = make_cohort(tmp_path / "in", 2), tmp_path / "out", tmp_path / "given.png"
    options = change.split() if " " in change else [change, file]
    shutil.copy(inputs / "slide0.png", file)
    assert main(words(inputs, output, *([] if " " in change else options))) == 0
    before = written(output)
    shutil.copy(inputs / "slide1.png", file)
    assert main(words(inputs, output, *options)) == 0
    assert written(output).keys() == before.keys()
    assert not written(output).items() & before.items()


def test_the_page_shows_each_kind_of_outlier_and_no_other(tmp_path):
    inputs, output = make_cohort(tmp_path / "in", 6, side=200), tmp_path / "out"
    pen, ihc = synthetic_tissue(200, 240)[0], np.array([[0.27, 0.57, 0.78], [0.6, 0.6, 0.5]])
    pen[:, :70] = (30, 140, 100)
    odd = {
        "odd stain": synthetic_tissue(200, 240, stains=np.array([[0.3, 0.85, 0.4], [0.02, 0.8, 0.6]]))[0] // 4 * 3,
        "little tissue": synthetic_tissue(200, 240, glass=0.93)[0],
        "pen": pen,
        "no H&E": synthetic_tissue(200, 240, stains=ihc)[0],
    }
    for name, rgb in odd.items():
        Image.fromarray(rgb).save(inputs / f"{name}.png")
    assert main(words(inputs, output)) == 0
    flags = {name: row["flags"] for name, row in table(output).items() if row["flags"]}
    assert flags.keys() == {f"{name}.png" for name in odd}
    assert all(name in flags[f"{name}.png"] for name in odd)
    outliers = re.search("Outliers(.*)All results", (output / "cohort.html").read_text(), re.DOTALL)[1]
    assert outliers.count("report.html") == 4


def test_names_stay_text_and_every_link_leads_to_its_report(tmp_path):
    inputs, output = make_cohort(tmp_path / "in", 1), tmp_path / "out"
    names = [
        "=1+1.png",
        '<img src=x>"#%20?.png',
        "javascript:x.png",
        "Gewebe ä.png",
        "Gewebe Ä.tif",
        "cohort.csv.png",
        "x" * 251 + ".png",
    ]
    for name in [*names, os.fsdecode(b"caf\xe9.png")]:
        shutil.copy(inputs / "slide0.png", inputs / name)
    assert main(words(inputs, output)) == 0
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((output / "cohort.html").read_text())
    links = {attributes["href"] for tag, attributes in tags if tag == "a"} - {"cohort.csv"}
    assert "img" not in dict(tags)
    assert len({link.casefold() for link in links}) == 9
    assert all(link.startswith("./") and (output / unquote(link, errors="surrogateescape")).is_file() for link in links)
    assert {"'=1+1.png", *names[1:]} < table(output).keys()


def test_the_table_covers_every_run_into_the_folder(tmp_path):
    first, second, output = make_cohort(tmp_path / "a", 2), make_cohort(tmp_path / "b", 1), tmp_path / "out"
    (first / "empty.png").touch()
    main(words(first, output))
    assert main(words((second / "slide0.png").rename(second / "later.png"), output)) == 0
    assert list(table(output)) == ["empty.png", "later.png", "slide0.png", "slide1.png"]


def test_a_users_own_cohort_csv_is_not_overwritten(tmp_path):
    folder = make_cohort(tmp_path / "study", 2)
    (folder / "cohort.csv").write_text(manifest := "image\nslide0.png\nslide1.png\n")
    for _ in range(2):
        assert main(words(folder / "cohort.csv", folder)) == 0
    assert (folder / "cohort.csv").read_text() == manifest
    assert len(table(folder, "stainseg_cohort.csv")) == 2


def test_results_of_the_first_format_are_listed_and_replaced(tmp_path):
    inputs, output = make_cohort(tmp_path / "in", 2), tmp_path / "out"
    main(words(inputs, output))
    for file in output.glob("*/summary.json"):
        summary = json.loads(file.read_text())
        del summary["settings"]["region"]
        later = ("fingerprint", "files", "quality", "icc", "scanned_area")
        file.write_text(json.dumps({key: value for key, value in summary.items() if key not in later}))
    assert main(words(inputs / "slide0.png", output)) == 0
    assert [(row["status"], bool(row["ink_mm2"])) for row in table(output).values()] == [
        ("done", True),
        ("done", False),
    ]


def test_a_file_that_crashes_the_reading_library_does_not_end_the_run(tissue, tmp_path):
    inputs = make_cohort(tmp_path / "in", 1)
    leica_slide(inputs / "no objective.scn", tissue[0][:64, :64], 10, 10, objective="")
    main(words(inputs, tmp_path / "out"))
    assert len(table(tmp_path / "out")) == 2
    assert table(tmp_path / "out")["slide0.png"]["status"] == "done"
