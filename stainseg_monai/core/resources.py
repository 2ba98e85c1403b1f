"""The processor cores and the memory that this process may use, within any limits of its container or cluster job."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_CGROUPS, _CGROUP_MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups: a file with a limit, and the entry of `memory.stat` for what cannot be reclaimed.
_MEMORY_LIMITS = (("memory.max", "anon"), ("memory.high", "anon"), ("memory.limit_in_bytes", "total_rss"))


def usable_cores() -> int:
    """The cores that the process may run on, or fewer if a cgroup rations its CPU time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or version_1:
            case [quota, period] if quota.isdecimal():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def available_memory() -> int:
    """The bytes that the process and its children can still take without swapping or being killed."""
    import psutil

    available = psutil.virtual_memory().available
    for group in _cgroups("memory"):
        words = _words(group / "memory.stat")
        usage = dict(zip(words[::2], words[1::2], strict=False))
        for limit_file, entry in _MEMORY_LIMITS:
            if (limit := "".join(_words(group / limit_file))).isdecimal():
                available = min(available, int(limit) - int(usage.get(entry, 0)))
    return max(available, 0)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of all those above it, since each of them may set a limit."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, group = _CGROUP_MOUNT / (controllers and controller), PurePosixPath(name.lstrip("/"))
                yield from (mount / each for each in (group, *group.parents))


def _words(file: Path) -> list[str]:
    with suppress(OSError):
        return file.read_text().split()
    return []
