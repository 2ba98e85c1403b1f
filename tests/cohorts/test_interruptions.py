import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from stainseg_monai.cli import main
from stainseg_monai.core.atomic import _companion, locked, reserved_folder, whole_folder
from tests.cohorts.running import contents, make_cohort, start, table, words, written

OURS = frozenset({"a", "b"})
CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "open")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Inputs, and what an uninterrupted run makes of them."""
    folder = tmp_path_factory.mktemp("cohort")
    assert main(words(make_cohort(folder / "in", 4), folder / "out")) == 0
    return folder / "in", contents(folder / "out")


def replace_and_die(folder, step):
    steps = count()
    sys.addaudithook(lambda event, _: event in CHANGES and next(steps) == step and os.kill(os.getpid(), signal.SIGKILL))
    with whole_folder(folder, OURS) as scratch:
        for name in sorted(OURS):
            (scratch / name).write_text("new")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_kill_at_every_step_leaves_the_old_folder_or_the_new_and_the_users_file(tmp_path):
    seen = set()
    for step in count():
        folder = tmp_path / str(step) / "slide"
        folder.mkdir(parents=True)
        for name in (*OURS, "notes"):
            (folder / name).write_text("old")
        process = multiprocessing.get_context("fork").Process(target=replace_and_die, args=(folder, step))
        process.start()
        process.join()
        assert not folder.exists() or (folder / "a").read_text() == (folder / "b").read_text()
        with reserved_folder(folder):
            seen.add(age := (folder / "a").read_bytes())
        assert contents(folder.parent) == {"slide": False, "slide/a": age, "slide/b": age, "slide/notes": b"old"}
        if process.exitcode == 0:
            break
    assert seen == {b"old", b"new"}
    assert step > 10


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_a_true_table_and_is_completed_by_the_next(stop, cohort, tmp_path):
    """The signal goes to the whole process group, as Ctrl-C does, while slide2's outputs are being written."""
    (inputs, expected), output = cohort, tmp_path / "out"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        f"sys.addaudithook(lambda e, a: e == 'open' and '{_companion(output / 'slide2', 'partial').name}/nuclei.csv' "
        f"in str(a[0]) and (os.killpg(0, {int(stop)}), [time.sleep(0.02) for _ in range(3000)]))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    run = start(words(inputs, output, "--workers", 1), env=environment, start_new_session=True)
    assert "Traceback" not in run.communicate(timeout=120)[1]
    assert run.returncode == (130 if stop == signal.SIGINT else -stop)
    done = 2 if stop == signal.SIGINT else 0  # a killed run's table is the one that it began with
    assert [row["status"] for row in table(output).values()] == ["done"] * done + ["not analysed"] * (4 - done)
    assert written(output).keys() == {"slide0", "slide1"}
    assert bool(list(output.glob(".partial-*"))) == (stop == signal.SIGKILL)
    assert main(words(inputs, output)) == 0
    assert contents(output) == expected


def test_a_write_that_fails_harms_no_earlier_result(cohort, tmp_path):
    inputs, expected = cohort
    main(words(inputs, tmp_path))
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    run = start(words(inputs, tmp_path, "--normalizer", "none"), limit)
    assert "4 of 4 inputs failed" in run.communicate(timeout=120)[1]
    changed = [name for name, content in contents(tmp_path).items() if expected[name] != content]
    assert all(name.startswith(("cohort", ".stainseg-files")) for name in changed)
    assert {row["status"] for row in table(tmp_path).values()} == {"failed"}
    assert main(words(inputs, tmp_path)) == 0
    assert contents(tmp_path) == expected


def test_a_full_disk_stops_the_run_in_one_line(cohort, tmp_path):
    """On a small file system that only the run sees."""
    if not shutil.which("unshare") or os.system("unshare -rm true 2>/dev/null"):
        pytest.skip("needs a mount namespace, from util-linux's unshare")
    script = 'mount -t tmpfs -o size=330k none "$0" && "$@"; echo $?; cp -r "$0" "$0-kept"'
    (disk := tmp_path / "disk").mkdir()
    command = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        script,
        disk,
        sys.executable,
        "-m",
        "stainseg_monai",
        *words(cohort[0], disk),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout == "1\n"
    assert "No space left on device; finished results are kept" in done.stderr.splitlines()[-1]
    kept = {name: content for name, content in contents(tmp_path / "disk-kept").items() if name.startswith("slide")}
    assert {}.items() < kept.items() < cohort[1].items()


def test_two_runs_at_once_end_as_one_does(cohort, tmp_path):
    runs = [start(words(cohort[0], tmp_path)) for _ in range(2)]
    logs = "".join(run.communicate(timeout=120)[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert logs.count("already") == 4
    assert contents(tmp_path) == cohort[1]


def test_a_lock_admits_one_holder_though_its_file_comes_and_goes(tmp_path):
    def add_one(_):
        with locked(tmp_path / "tally"):
            (tmp_path / "tally").write_text(str(int((tmp_path / "tally").read_text()) + 1))

    (tmp_path / "tally").write_text("0")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, range(300)))
    assert contents(tmp_path) == {"tally": b"300"}
