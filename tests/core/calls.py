"""What the tests of the process pool have its workers do. It imports little, so that they start quickly."""

import logging
import os
import signal
import time
from pathlib import Path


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
        while True:
            time.sleep(0.01)
    finally:
        file.unlink()
