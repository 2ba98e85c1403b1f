"""A setting of the C allocator that speeds up training and analysis on a CPU."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@cache
def keep_freed_memory() -> None:
    """Each step or tile frees and asks for the same large arrays; glibc would have the kernel clear them anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' heaps ignore the threshold
