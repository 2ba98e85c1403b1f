"""Keep a fork from copying one of OpenVINO's locks while it is held.

A thread that has run a network takes such a lock once more as it ends, and before Python 3.13 `Thread.join` returns
earlier than that. A process that was forked in between would hang on its first tile.
"""

import os
import sys
import threading
import time
from pathlib import Path

_MAX_WAIT_SECONDS = 2
_thread_ids: set[int] = set()


def note_this_thread() -> None:
    """Call it on each thread that runs a network."""
    _thread_ids.add(threading.get_native_id())


def _wait_for_ending_threads() -> None:
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    for thread_id in _thread_ids - {thread.native_id for thread in threading.enumerate()}:
        while Path(f"/proc/self/task/{thread_id}").exists() and time.monotonic() < deadline:
            time.sleep(0.001)
        _thread_ids.discard(thread_id)


if sys.platform == "linux":  # elsewhere, Python starts its workers afresh
    os.register_at_fork(before=_wait_for_ending_threads)
