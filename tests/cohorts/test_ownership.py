import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stainseg_monai import StainsegError
from stainseg_monai.core.ownership import RECORD, Guard, opens_with


def visible(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != RECORD}


def test_our_own_file_is_replaced_and_removed_even_after_a_move(tmp_path):
    Guard().write(tmp_path / "a/scores.csv", b"1")
    folder = (tmp_path / "a").rename(tmp_path / "b")
    Guard().write(folder / "scores.csv", b"2")
    assert visible(folder) == {"scores.csv": b"2"}
    Guard().remove(folder / "scores.csv")
    assert visible(folder) == {}


def test_a_file_that_we_did_not_write_stays(tmp_path):
    (file := tmp_path / "model.pt").write_bytes(b"mine")
    Guard().remove(file)
    with pytest.raises(StainsegError, match="was not written by stainseg"):
        Guard().write(file, b"new")
    assert visible(tmp_path) == {"model.pt": b"mine"}


@pytest.mark.parametrize("spelling", ["out/map.cube", "link.cube", "out"])
def test_an_input_stays_though_we_wrote_it(spelling, tmp_path):
    Guard().write(file := tmp_path / "out/map.cube", b"1")
    (tmp_path / "link.cube").symlink_to(file)
    guard = Guard([tmp_path / spelling, None])
    guard.remove(file)
    with pytest.raises(StainsegError, match="is an input of this command"):
        guard.write(file, b"2")
    assert visible(file.parent) == {"map.cube": b"1"}


def test_an_edit_of_the_same_size_and_date_is_kept_and_named(tmp_path, caplog):
    for edit in (b"x", b"y"):
        Guard().write(file := tmp_path / "labels.ome.tif", b"1")
        date = file.stat().st_mtime_ns
        file.write_bytes(edit)
        os.utime(file, ns=(date, date))
    Guard().remove(file)
    assert visible(tmp_path) == {"labels.kept.ome.tif": b"x", "labels.kept-2.ome.tif": b"y"}
    assert f"kept as {tmp_path}/labels.kept-2.ome.tif" in caplog.text


def test_a_file_from_before_the_records_is_kept_once(tmp_path):
    (file := tmp_path / "scores.csv").write_bytes(b"image,aji\nold")
    for content in (b"image,aji\n1", b"image,aji\n2"):
        Guard(is_legacy=opens_with(b"image,aji")).write(file, content)
    assert visible(tmp_path) == {"scores.csv": b"image,aji\n2", "scores.kept.csv": b"image,aji\nold"}


def test_a_long_record_stays_short_and_survives_a_torn_line(tmp_path):
    guard = Guard()
    for turn in range(3):
        for number in range(70):
            guard.write(tmp_path / f"{number}.png", bytes([turn]))
        with (tmp_path / RECORD).open("ab") as record:
            record.write(b'\n{"format": 1, "fi')
    assert len(visible(tmp_path)) == 70
    assert len((tmp_path / RECORD).read_bytes().splitlines()) <= 4 * 70 + 2


@given(st.lists(st.sampled_from(["write", "edit", "remove"]), max_size=6))
def test_no_sequence_of_commands_loses_an_edit(tmp_path_factory, steps):
    file, edits = tmp_path_factory.mktemp("steps") / "a.csv", set()
    for number, step in enumerate(steps):
        if step == "write":
            Guard().write(file, b"ours %d" % number)
        elif step == "remove":
            Guard().remove(file)
        elif file.exists() and file.read_bytes() not in edits:
            file.write_bytes(edit := b"edit %d" % number)
            edits.add(edit)
    assert {content for name, content in visible(file.parent).items() if name != "a.csv"} <= edits
    assert edits <= set(visible(file.parent).values())
