"""Settings of the whole process. Only our own commands apply them, never the library in someone else's program."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8


def tune_process() -> None:
    """Keep freed memory for the next tile, and turn off libraries' threads, since tiles already run in parallel."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # it would start one for each core as NumPy is imported
    import cv2

    keep_freed_memory()
    cv2.setNumThreads(1)


@cache
def keep_freed_memory() -> None:
    """Each step or tile frees and asks for the same large arrays, which glibc would have the kernel clear each time."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' heaps ignore the threshold


def keep_large_arrays() -> None:
    """The same for arrays of any size, in a process that does nothing but tile after tile."""
    keep_freed_memory()
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Give what has been freed so far back to the system. This changes no setting, so the library may call it."""
    if libc := _glibc():
        libc.malloc_trim(0)


@contextmanager
def importing() -> Iterator[None]:
    """Spare a command's imports the garbage collector, which would search all their objects again and again."""
    gc.disable()
    try:
        yield
    finally:
        freeze_imports()
        gc.enable()


@cache
def freeze_imports() -> None:
    """Keep all objects made so far from later collections, and from the one at exit. Only the first call counts."""
    gc.freeze()


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if sys.platform == "linux" and platform.libc_ver()[0] == "glibc" else None
