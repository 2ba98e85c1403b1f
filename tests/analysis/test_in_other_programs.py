"""The library as a guest in someone else's process."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.analysis.runtimes import opening
from stainseg_monai.analysis.runtimes.on_torch import TorchRuntime
from stainseg_monai.networks import precision


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader forks its workers on Linux only")
def test_a_used_analyzer_works_in_forked_dataloader_workers(tissue):
    analyzer, tiles = Analyzer(device="cpu", workers=2, tile_size=128), [tissue[0][:256, :256], tissue[0][256:, :256]]
    counts = [analyzer(tile, 0.25).count for tile in tiles]
    loader = DataLoader(
        tiles,
        collate_fn=lambda batch: analyzer(batch[0], 0.25).count,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert list(loader) == counts
    assert min(counts) > 0


def test_only_our_commands_change_opencvs_threads_and_the_allocator(tile_file):
    code = f"""
import cv2, numpy, stainseg_monai
from stainseg_monai.cli import main
from stainseg_monai.core.process import keep_freed_memory
cv2.setNumThreads(3)
stainseg_monai.Analyzer(device="cpu")(numpy.full((64, 64, 3), (150, 80, 170), "u1"), 0.5)
print(cv2.getNumThreads(), keep_freed_memory.cache_info().currsize)
main(["run", {str(tile_file)!r}, "--output", {str(tile_file.parent)!r}, "--mpp", "0.25", "--outputs", "summary"])
print(cv2.getNumThreads(), keep_freed_memory.cache_info().currsize)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["3 0", "1 1"]


@pytest.mark.parametrize(("exact", "during"), [(True, "ieee"), (False, "tf32")])
def test_f32_forbids_tf32_only_while_the_network_runs(exact, during):
    network, seen = torch.nn.Conv2d(3, 4, 1), []
    network.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cudnn.conv.fp32_precision))
    TorchRuntime(network, "cpu", exact)(np.zeros((16, 16, 3), np.uint8))
    assert seen == [during]
    assert torch.backends.cudnn.allow_tf32


def test_auto_uses_the_cpu_where_pytorch_cannot_compute_on_the_card(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand so on")

    monkeypatch.setattr(opening.ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(precision, "_cuda_fault", precision._cuda_fault.__wrapped__)
    assert Analyzer().settings["runtime"] == "openvino"
    assert "no kernel image" in caplog.text
    with pytest.raises(StainsegError, match="use --device cpu"):
        precision.pick_device("cuda")
