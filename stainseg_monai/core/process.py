"""Settings of the whole process. Only our own commands apply them, never the library in someone else's program."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Keep freed memory for the next tile, and turn off libraries' threads, since tiles already run in parallel."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # it would start one for each core as NumPy is imported
    import cv2

    keep_freed_memory()
    cv2.setNumThreads(1)


@cache
def keep_freed_memory() -> None:
    """Each step or tile frees and asks for the same large arrays, which glibc would have the kernel clear each time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' heaps ignore the threshold
