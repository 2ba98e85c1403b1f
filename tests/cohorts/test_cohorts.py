import json
import os
import re
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pytest
import tifffile
from markupsafe import escape
from PIL import Image

from stainseg_monai.cli import main
from stainseg_monai.cohort.outliers import EXPLANATIONS, flag_outliers
from stainseg_monai.cohort.results import listed_results
from stainseg_monai.core import process_pool
from stainseg_monai.core.atomic import _companion
from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.cohorts.running import contents, make_cohort, table, words, written
from tests.io.slides import leica_slide


def test_a_bad_slide_is_named_and_a_rerun_does_only_what_is_left(tmp_path, capsys):
    inputs, output = make_cohort(tmp_path / "patient Doe", 5), tmp_path / "out"
    whole = (inputs / "slide1.png").read_bytes()
    (inputs / "slide1.png").write_bytes(whole[:4000])
    assert main(words(inputs, output)) == 1
    assert capsys.readouterr().err.endswith("1 of 5 inputs failed, as named above: slide1.png\n")
    assert [row["status"] for row in table(output).values()] == ["done", "failed", "done", "done", "done"]
    assert table(output)["slide1.png"]["error"].startswith("slide1.png: the file is truncated")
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
    ["--mpp 0.45", "--model fast-research", "--normalizer reinhard", "--reference", "--region"],
)
def test_another_setting_or_other_content_behind_one_is_redone(change, tmp_path):
    inputs, output, file = make_cohort(tmp_path / "in", 2), tmp_path / "out", tmp_path / "given.png"
    options = change.split() if " " in change else [change, file]

    def give(number):
        if change == "--region":
            Image.fromarray(np.tri(120, 160, 20 * number, dtype=bool)).save(file)
        else:
            shutil.copy(inputs / f"slide{number}.png", file)

    give(0)
    assert main(words(inputs, output, *([] if " " in change else options))) == 0
    before = written(output)
    give(1)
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
    explained = re.search('id="flags"(.*?)</section>', (output / "cohort.html").read_text(), re.DOTALL)[1]
    assert all(escape(EXPLANATIONS[name]) in explained for name in odd)


@pytest.mark.parametrize(
    ("densities", "expected"),
    [
        ([5000, 5200, 4800, 5100, 20_000, 1200], {20_000: ["high density"], 1200: ["low density"]}),
        ([5000, 5001, 5002, 5003, 6000], {}),
        ([1000, 2000, 4000, 8000, 16_000], {}),
        ([5000, 5000, 20_000], {}),
    ],
)
def test_a_density_is_an_outlier_only_far_beyond_the_cohorts_spread(densities, expected):
    rows = [{"nuclei_per_mm2": each, "tissue_mm2": 1, "tissue_colour_lab": None, "flags": []} for each in densities]
    flag_outliers(rows)
    assert {row["nuclei_per_mm2"]: row["flags"] for row in rows if row["flags"]} == expected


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
    links = {attributes["href"] for tag, attributes in tags if tag == "a"} - {"cohort.csv", "cohort_regions.csv"}
    assert "img" not in dict(tags)
    assert len({link.casefold() for link in links}) == 9
    assert all(link.startswith("./") and (output / unquote(link, errors="surrogateescape")).is_file() for link in links)
    assert {"'=1+1.png", *names[1:]} < table(output).keys()


def test_the_table_has_this_runs_inputs_and_the_page_lists_other_results_apart(tmp_path):
    inputs, output = make_cohort(tmp_path / "in", 3), tmp_path / "out"
    (inputs / "empty.png").touch()
    main(words(inputs, output))
    (inputs / "empty.png").unlink()
    (inputs / "slide1.png").unlink()
    (inputs / "slide2.png").rename(inputs / "slide10.png")
    shutil.copy(inputs / "slide0.png", inputs / "slide9.png")
    assert main(words(inputs, output)) == 0
    assert list(table(output)) == ["slide0.png", "slide9.png", "slide10.png"]
    assert [result.folder.name for result in listed_results(output) if not result.is_current] == ["slide1", "slide2"]
    page, others = (output / "cohort.html").read_text().split('id="others"')
    assert f"<strong>{sum(int(row['nuclei']) for row in table(output).values()):,}</strong> nuclei" in page
    assert re.findall(r'href="./(\w+)/', others) == ["slide1", "slide2"]


def test_repeating_one_slide_of_a_cohort_updates_its_row(tmp_path):
    inputs, output = make_cohort(tmp_path / "in", 2), tmp_path / "out"
    (inputs / "study.csv").write_text("image,arm\nslide0.png,A\nlate.png,B\n")
    assert main(words(inputs / "study.csv", output)) == 1
    assert main(words((inputs / "slide1.png").rename(inputs / "late.png"), output)) == 0
    assert [(row["status"], row["arm"]) for row in table(output).values()] == [("done", "B"), ("done", "A")]


def test_a_moved_study_is_not_analysed_again_and_namesakes_are_told_apart(tmp_path):
    tiles, study, output = make_cohort(tmp_path / "tiles", 3), tmp_path / "study", tmp_path / "out"
    for number in range(2):
        (study / f"P0{number}").mkdir(parents=True)
        shutil.copy(tiles / f"slide{number}.png", study / f"P0{number}/HE.png")
    assert main(words(study, output)) == 0
    before, rows = written(output), table(output)
    assert list(rows) == ["P00/HE.png", "P01/HE.png"]

    moved = shutil.copytree(study, tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(study)
    assert main(words(moved / "P01", output, moved / "P00")) == 0
    assert (written(output), table(output)) == (before, rows)

    shutil.copy(tiles / "slide2.png", moved / "P01/HE.png")
    assert main(words(moved, output)) == 0
    assert written(output).keys() == before.keys()
    assert dict(written(output).items() - before.items()).keys() == {rows["P01/HE.png"]["folder"]}


def test_a_default_pixel_size_leaves_recorded_ones_and_a_contradicting_mpp_stops_the_run(tmp_path, capsys):
    inputs, output = make_cohort(tmp_path / "in", 1), tmp_path / "out"
    tifffile.imwrite(inputs / "scan.tif", synthetic_tissue(120, 160, 0.25)[0], resolution=(4e4, 4e4), resolutionunit=3)
    assert main(words(inputs, output)) == 1
    assert "use --default_mpp 0.5" in capsys.readouterr().err
    assert not output.exists()
    assert main(["run", str(inputs), "--output", str(output), "--default_mpp", "0.5"]) == 0
    assert [(row["mpp"], row["mpp_source"]) for row in table(output).values()] == [("0.25", "file"), ("0.5", "default")]
    assert main(words(inputs / "scan.tif", output)) == 0
    summary = json.loads((output / "scan/summary.json").read_text())
    assert (summary["mpp"], summary["mpp_source"], summary["file_mpp"]) == (0.5, "stated", 0.25)


def test_each_scene_of_a_file_gets_its_own_result(analyzer, tmp_path):
    scenes, output = [synthetic_tissue(120, 160, seed=seed)[0] for seed in range(2)], tmp_path / "out"
    with tifffile.TiffWriter(tmp_path / "both.ome.tif") as file:
        for rgb in scenes:
            file.write(rgb, photometric="rgb")
    assert main(words(tmp_path / "both.ome.tif", output)) == 0
    assert [(name, row["folder"], int(row["nuclei"])) for name, row in table(output).items()] == [
        (f"both.ome.tif scene{number}", f"both_scene{number}", analyzer(rgb, 0.5).count)
        for number, rgb in enumerate(scenes, start=1)
    ]


def test_a_users_own_cohort_csv_is_not_overwritten(tmp_path):
    folder = make_cohort(tmp_path / "study", 2)
    (folder / "cohort.csv").write_text(manifest := "image\nslide0.png\nslide1.png\n")
    for _ in range(2):
        assert main(words(folder / "cohort.csv", folder)) == 0
    assert (folder / "cohort.csv").read_text() == manifest
    assert len(table(folder, "stainseg_cohort.csv")) == 2


def test_a_file_that_crashes_the_reading_library_does_not_end_the_run(child_process, tissue, tmp_path):
    inputs = make_cohort(tmp_path / "in", 1)
    leica_slide(inputs / "no objective.scn", tissue[0][:64, :64], 10, 10, objective="")
    main(words(inputs, tmp_path / "out"))
    assert len(table(tmp_path / "out")) == 2
    assert table(tmp_path / "out")["slide0.png"]["status"] == "done"


def test_a_crash_part_way_fails_only_its_own_input(child_process, tmp_path, monkeypatch):
    """The child process gets a real segmentation fault once it has begun to write slide1's outputs."""
    inputs, output = make_cohort(tmp_path / "in", 4), tmp_path / "out"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, resource, sys\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"sys.addaudithook(lambda e, a: e == 'open' and '{_companion(output / 'slide1', 'partial').name}/nuclei.csv' "
        "in str(a[0]) and os.kill(os.getpid(), 11))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(process_pool, "can_fork", lambda: False)
    assert main(words(inputs, output, "--workers", 2)) == 1
    assert [row["status"] for row in table(output).values()] == ["done", "failed", "done", "done"]
    assert "crashed the process (Segmentation fault" in table(output)["slide1.png"]["error"]
    assert [path.name for path in output.glob(".*")] == [".stainseg-files"]
