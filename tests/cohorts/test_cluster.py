import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster

from stainseg_monai.cli import main
from stainseg_monai.cohort import cluster
from tests.cohorts.running import contents, make_cohort, words


def stall_before_finishing(marker):
    """Makes the first worker that has a result ready hang on it, and say who it is."""
    import os
    import sys

    def stall(event, arguments):
        if event == "os.rename" and ".partial-" in str(arguments[0]):
            try:
                os.symlink(str(os.getpid()), marker)  # noqa: PTH211
            except FileExistsError:
                return
            time.sleep(600)

    sys.addaudithook(stall)


def test_two_workers_of_which_one_is_killed_give_the_single_machines_results(tmp_path, monkeypatch):
    inputs, marker = make_cohort(tmp_path / "in", 6), tmp_path / "stalled"
    (inputs / "cut.png").write_bytes((inputs / "slide0.png").read_bytes()[:4000])
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as workers, Client(workers) as client, ThreadPoolExecutor(1) as pool:
        client.run(stall_before_finishing, str(marker))
        monkeypatch.chdir(tmp_path)  # the workers' working folder is another
        run = pool.submit(main, words("in", "spread", "--scheduler", workers.scheduler_address))
        while not marker.is_symlink() and not run.done():
            time.sleep(0.05)
        psutil.Process(int(str(marker.readlink()))).kill()
        assert run.result(180) == 1
    assert main(words("in", "single")) == 1
    assert contents(Path("spread")) == contents(Path("single"))
    assert len(list(Path("spread").glob("*/summary.json"))) == 6


@pytest.mark.parametrize("scheme", ["tcp://", "nonsense://"])
def test_an_address_without_a_scheduler_gets_one_line(scheme, tile_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{unused.getsockname()[1]}"
        assert main(words(tile_file, tmp_path / "out", "--scheduler", address)) == 1
    assert "no Dask scheduler answers" in capsys.readouterr().err
