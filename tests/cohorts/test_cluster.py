import socket
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

from stainseg_monai.cli import main
from stainseg_monai.cohort import cluster
from stainseg_monai.core.atomic import _companion
from tests.cohorts.running import contents, make_cohort, table, words

# slide1 kills only the first worker that writes its outputs, and slide2 kills every one.
DEATHS = """
import os, sys

def die(event, arguments):
    if event == "open" and "{always}/nuclei.csv" in str(arguments[0]):
        os.kill(os.getpid(), 9)
    if event == "open" and "{once}/nuclei.csv" in str(arguments[0]) and not os.path.exists("{marker}"):
        os.mkdir("{marker}")
        os.kill(os.getpid(), 9)

sys.addaudithook(die)
"""


def test_dying_workers_fail_only_the_slide_that_kills_them_all(tmp_path, monkeypatch):
    """Dask is told to give up on a task at the first death, as it does by default at the fourth."""
    inputs, marker = make_cohort(tmp_path / "in", 5), tmp_path / "died"
    once, always = (_companion(Path(name), "partial").name for name in ("slide1", "slide2"))
    (tmp_path / "deaths.py").write_text(DEATHS.format(once=once, always=always, marker=marker))
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(**options, preload=[str(tmp_path / "deaths.py")]) as workers,
    ):
        monkeypatch.chdir(tmp_path)  # the workers' working folder is another
        assert main(words("in", "spread", "--scheduler", workers.scheduler_address)) == 1
    assert marker.exists()
    assert [row["status"] for row in table(Path("spread")).values()] == ["done", "done", "failed", "done", "done"]
    assert "each worker that took it died" in table(Path("spread"))["slide2.png"]["error"]
    assert main(words(inputs, "spread")) == main(words(inputs, "single")) == 0
    assert contents(Path("spread")) == contents(Path("single"))


@pytest.mark.parametrize("scheme", ["tcp://", "nonsense://"])
def test_an_address_without_a_scheduler_gets_one_line(scheme, tile_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{unused.getsockname()[1]}"
        assert main(words(tile_file, tmp_path / "out", "--scheduler", address)) == 1
    assert "no Dask scheduler answers" in capsys.readouterr().err
