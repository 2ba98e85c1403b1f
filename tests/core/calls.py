"""What the tests of the process pool have its workers do. It imports little, so that they start quickly."""

import logging
import os
import signal
from concurrent.futures import Future
from pathlib import Path

from stainseg_monai.core.parallel import result_of


def state_and_pid(state):
    logging.getLogger("stainseg_monai.test").warning("the same warning")
    print("a library's chatter", flush=True)
    return state, os.getpid()


def fail(state):
    raise OSError(28, "No space left on device")


def die_unless(state, marker):
    if marker is None or not Path(marker).exists():
        marker and Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


def work_for_ever(state, folder):
    file = Path(folder) / str(os.getpid())
    try:
        file.touch()
        result_of(Future())
    finally:
        file.unlink()
