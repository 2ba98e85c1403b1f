import os

import pytest

from stainseg_monai.analysis import tiling
from stainseg_monai.core import resources
from stainseg_monai.core.geometry import Box
from stainseg_monai.core.grid import ModelGrid

MB = 2**20
VERSION_2 = {
    "own": "0::/job/step\n",
    "job/cpu.max": "250000 100000\n",
    "job/memory.max": f"{90 * MB}\n",
    "job/memory.stat": f"anon {20 * MB}\nfile {60 * MB}\n",
    "job/step/cpu.max": "max 100000\n",
    "job/step/memory.max": "max\n",
}
# A container sees its own cgroup at the top of the mount, under whatever name the host gives it.
VERSION_1 = {
    "own": "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/\n",
    "cpu/cpu.cfs_quota_us": "300000\n",
    "cpu/cpu.cfs_period_us": "100000\n",
    "memory/memory.limit_in_bytes": f"{90 * MB}\n",
    "memory/memory.stat": f"rss 0\ntotal_cache {60 * MB}\ntotal_rss {20 * MB}\n",
}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def mount(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    return mount


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_limits_of_a_cgroup_or_one_above_it_count(files, cgroups):
    cgroups(files)
    assert (resources.usable_cores(), resources.available_memory()) == (3, 70 * MB)


@pytest.mark.parametrize(
    "files", [{}, {"own": "2:cpu:/\n", "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}]
)
def test_without_limits_every_core_is_used(files, cgroups):
    cgroups(files)
    assert tiling.default_workers() == 32


def test_workers_are_as_many_as_the_tiles_and_the_memory_allow(analyzer, monkeypatch):
    def workers(gigabytes, side=40_000, tile_size=None):
        monkeypatch.setattr(tiling, "available_memory", lambda: gigabytes * 2**30)
        tiles = tiling.plan_tiles(Box(0, 0, side, side), ModelGrid(32, 32), analyzer.spec, tile_size)
        return tiling.affordable_workers(32, tiles, ModelGrid(32, 32))

    assert workers(64) == 32
    assert workers(64, side=200, tile_size=100) == 4
    assert workers(0) == 1 < workers(8, tile_size=4096) < workers(8) < 32
