"""A repeated run replaces only what stainseg wrote and nobody has changed, and never an input."""

import json
import os
import shutil

import pytest
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.analysis.outputs import analyse_file
from stainseg_monai.analysis.outputs.locations import find_original, path_id
from stainseg_monai.cli import main
from stainseg_monai.core.atomic import _companion
from stainseg_monai.io.content import content_id
from tests.cohorts.running import contents, make_cohort, table, words, written


@pytest.fixture
def image(tmp_path):
    return make_cohort(tmp_path / "study/patient Doe", 1) / "slide0.png"


def edit_in_place(file):
    """Changes one byte, and neither the size nor the date."""
    status, edited = file.stat(), file.read_bytes().replace(b"1", b"7", 1)
    file.write_bytes(edited)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    return edited


@pytest.mark.parametrize("name", ["nuclei.csv", "nuclei.geojson", "summary.json"])
@pytest.mark.parametrize("outputs", [None, "labels"])
def test_an_edited_output_is_kept_and_named(name, outputs, analyzer, image, tmp_path, caplog):
    folder = analyse_file(analyzer, image, tmp_path / "out", 0.5, "table,geojson")
    edited = edit_in_place(folder / name)
    assert analyse_file(analyzer, image, tmp_path / "out", 0.45, outputs) == folder
    assert {file.name: file.read_bytes() for file in folder.glob("*kept*")} == {name.replace(".", ".kept."): edited}
    assert str(folder / name.replace(".", ".kept.")) in caplog.text


def test_a_further_output_joins_those_that_are_valid_but_not_those_that_are_outdated(image, tmp_path):
    output = tmp_path / "out"
    main(words(image, output, "--outputs", "table"))
    before = written(output, "nuclei.csv")
    main(words(image, output, "--outputs", "labels"))
    assert json.loads((output / "slide0/summary.json").read_text())["settings"]["outputs"] == ["table", "labels"]
    summary = written(output)
    main(words(image, output, "--outputs", "labels,table"))
    assert (written(output, "nuclei.csv"), written(output)) == (before, summary)
    main(words(image, output, "--outputs", "labels", "--mpp", 0.45))
    assert sorted(contents(output / "slide0")) == ["labels.ome.tif", "summary.json"]


def test_outputs_that_are_given_as_inputs_stay(analyzer, image, tmp_path, capsys):
    folder = analyse_file(analyzer, image, tmp_path / "out", 0.5, "tissue,cube")
    given = {name: (folder / name).read_bytes() for name in ("tissue.png", "colour_map.cube")}
    command = words(image, folder.parent, "--region", folder / "tissue.png", "--normalizer", folder / "colour_map.cube")
    assert main(command) == 0
    assert main([*command, "--outputs", "tissue"]) == 1
    assert "tissue.png: is an input of this command" in capsys.readouterr().err
    assert given.items() < contents(folder).items()


def test_a_result_folder_may_be_a_link(analyzer, image, tmp_path):
    folder = analyse_file(analyzer, image, tmp_path / "out", 0.5, "table")
    (tmp_path / "disk").mkdir()
    folder.symlink_to(folder.rename(tmp_path / "disk/big"))
    assert analyse_file(analyzer, image, tmp_path / "out", 0.45, "geojson") == folder
    assert folder.is_symlink()
    assert sorted(contents(tmp_path / "disk")) == ["big", "big/nuclei.geojson", "big/summary.json"]


def test_a_linked_folder_that_an_earlier_release_left_half_replaced_is_put_right(analyzer, image, tmp_path):
    folder = analyse_file(analyzer, image, tmp_path / "out", 0.5, "summary")
    _companion(folder, "replaced").symlink_to(image.parent)
    assert analyse_file(analyzer, image, tmp_path / "out", 0.5, "table") == folder
    assert (tmp_path / "out/slide0.kept" / image.name).samefile(image)


def test_an_edited_cohort_table_is_kept_and_the_page_stays_current(image, tmp_path):
    output = tmp_path / "out"
    main(words(image.parent, output))
    (output / "cohort.csv").write_bytes(edited := (output / "cohort.csv").read_bytes()[3:] + b"my note\n")
    shutil.copy(image, image.with_name("second.png"))
    assert main(words(image.parent, output)) == 0
    assert [file.read_bytes() for file in output.glob("*kept*")] == [edited]
    assert "second.png" in table(output)
    assert "second.png" in (output / "cohort.html").read_text()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("demo --output .", "synthetic_slide.ome.tif"),
        ("styles slide0.png --output .", "styles.csv"),
        ("export --normalizer hdgan --source slide0.png --output mine.cube", "mine.cube"),
    ],
)
def test_the_smaller_commands_refuse_to_replace_a_users_file(command, name, image, monkeypatch, capsys):
    monkeypatch.chdir(image.parent)
    image.with_name(name).write_text("mine")
    before = contents(image.parent)
    assert main(command.split()) == 1
    assert f"{name}: was not written by stainseg" in capsys.readouterr().err
    assert contents(image.parent) == before


def test_heat_maps_are_replaced_unless_they_were_edited(image, tmp_path):
    command = ["attention", str(image), "--model", "student", "--default_mpp", "0.5", "--output", str(tmp_path / "out")]
    assert main(command) == main([*command, "--mpp", "0.4"]) == 0
    (picture,) = (tmp_path / "out").iterdir()
    Image.open(picture).verify()
    edited = edit_in_place(picture)
    assert main(command) == 0
    assert [file.read_bytes() for file in tmp_path.glob("out/*.kept.png")] == [edited]


def write_as_first_format(image, output):
    """The files of a cohort of one, with the keys and openings that 0.2.0 gave them."""
    files = {"nuclei.csv": b"id,x_px\n1,5.000\n", "normalized.ome.tif": b"pixels", "report.html": b"<p>"}
    summary = {
        **{"format": 1, "input": image.name, "source_id": path_id(image), "nuclei": 1, "tissue_mm2": 0.004},
        **{"mpp_source": "stated", "mpp": 0.5, "mpp_xy": [0.5, 0.5], "width": 160, "height": 120, "notes": []},
        "settings": {"model": "fast", "normalizer": "vahadane", "region": None, "outputs": ["normalized", "table"]},
        "fingerprint": "0" * 32,
        "files": {name: len(content) for name, content in files.items()},
    }
    (output / "slide0").mkdir(parents=True)
    for name, content in {**files, "summary.json": json.dumps(summary, indent=2).encode()}.items():
        (output / "slide0" / name).write_bytes(content)
    (output / "cohort.json").write_text('{"cohort_format": 1, "failures": {}}')
    (output / "cohort.html").write_text("<!doctype html><!-- stainseg cohort -->")
    (output / "cohort.csv").write_text("input;region;folder;status;nuclei;my note\n")


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_result_of_the_first_format_is_renewed_in_its_folder_and_its_edits_are_kept(is_moved, image, tmp_path):
    write_as_first_format(image, output := tmp_path / "out")
    edited = edit_in_place(output / "slide0/nuclei.csv")
    inputs = image.parent.rename(tmp_path / "moved") if is_moved else image.parent
    assert find_original(output / "slide0") == inputs / image.name
    assert main(words(inputs, output)) == 0
    assert list(written(output)) == [row["folder"] for row in table(output).values()] == ["slide0"]
    assert (output / "slide0/nuclei.kept.csv").read_bytes() == edited
    assert "my note" in (output / "cohort.kept.csv").read_text()
    assert sorted(file.name for file in output.glob("slide0/*kept*")) == ["nuclei.kept.csv", "summary.kept.json"]


def test_a_moved_result_of_the_first_format_goes_to_neither_of_two_namesakes(image, tmp_path):
    write_as_first_format(image, output := tmp_path / "out")
    before = contents(output / "slide0")
    for patient in ("P01", "P02"):
        shutil.copytree(image.parent, tmp_path / "moved" / patient)
    assert main(words(tmp_path / "moved", output, "--outputs", "summary")) == 0
    assert contents(output / "slide0") == before
    assert list(table(output)) == ["P01/slide0.png", "P02/slide0.png"]


def test_a_result_of_a_later_format_is_left_alone(analyzer, image, tmp_path):
    summary = analyse_file(analyzer, image, tmp_path / "out", 0.5, "summary") / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 99}))
    with pytest.raises(StainsegError, match="newer stainseg"):
        analyse_file(analyzer, image, tmp_path / "out", 0.5)


def test_the_original_is_found_by_its_content_though_no_output_names_its_folder(analyzer, image, tmp_path):
    folder = analyse_file(analyzer, image, tmp_path / "shared/with/out", 0.5)
    assert not any(b"Doe" in content for content in contents(folder.parent).values() if content)
    assert find_original(folder) == image
    moved = image.parent.rename(tmp_path / "study/z") / image.name
    image.parent.mkdir()
    Image.open(moved).rotate(180).save(image)
    assert find_original(folder) is None
    assert find_original(folder, [tmp_path / "study"]) == moved


def test_a_large_compressed_slide_is_sampled_and_an_uncompressed_one_is_read_whole(tmp_path):
    size, slide = 40 * 2**20, tmp_path / "slide.svs"

    def ids_with(offset):
        with slide.open("wb") as file:
            file.truncate(size)
            file.seek(offset)
            file.write(b"x")
        return content_id(slide, pixels=size), content_id(slide, pixels=size // 3)

    sampled, whole = zip(*map(ids_with, (0, size - 1, 100_000, 200_000)), strict=True)
    assert len(set(sampled[:3])) == 3
    assert sampled[2] == sampled[3]
    assert len(set(whole)) == 4
