import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest

from stainseg_monai.core.process_pool import Crash, ProcessPool, can_fork
from tests.core import calls

BUSY_PARENT = """
import signal, sys, threading
from contextlib import closing
from stainseg_monai.core.process_pool import ProcessPool, can_fork
from tests.core.calls import work_for_ever
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[2] == "spawn":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
assert can_fork() == (sys.argv[2] == "fork")
try:
    with closing(ProcessPool(lambda: 1, 2, cleans_up=True)) as pool:
        [call.result() for call in [pool.submit(work_for_ever, sys.argv[1]) for _ in range(3)]]
except KeyboardInterrupt:
    sys.exit(130)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_program_with_threads_gets_results_errors_and_warnings_and_outlives_its_workers(tmp_path, caplog):
    stop = threading.Event()
    threading.Thread(target=stop.wait).start()
    try:
        assert not can_fork()
        with closing(ProcessPool(lambda: "state", 1, retries=1)) as pool:
            state, first = pool.submit(calls.state_and_pid).result()
            assert (state, first != os.getpid()) == ("state", True)
            with pytest.raises(OSError, match="No space") as raised:
                pool.submit(calls.fail).result()
            assert raised.value.errno == 28
            assert pool.submit(calls.die_unless, tmp_path / "marker").result() == "survived"
            _, last = pool.submit(calls.state_and_pid).result()
    finally:
        stop.set()
    assert caplog.messages == ["the same warning"]
    assert first != last
    assert not any(map(psutil.pid_exists, (first, last)))


def test_a_call_that_kills_every_worker_is_a_crash():
    with closing(ProcessPool(dict, 1)) as pool, pytest.raises(Crash, match="Killed"):
        pool.submit(calls.die_unless, None).result()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(("start", "stop"), [("fork", "ctrl-c"), ("fork", "kill"), ("spawn", "kill")])
def test_workers_clean_up_and_end_with_their_parent(start, stop, tmp_path):
    command = [sys.executable, "-c", BUSY_PARENT, tmp_path, start]
    parent = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2 or parent.poll() is not None)
        os.killpg(parent.pid, signal.SIGINT) if stop == "ctrl-c" else parent.kill()
        assert parent.communicate(timeout=60)[1] == ""  # the pipe ends only once no worker holds it
    finally:
        parent.kill()
    assert parent.returncode == (130 if stop == "ctrl-c" else -signal.SIGKILL)
    assert not list(tmp_path.iterdir())
