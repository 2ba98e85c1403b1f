import platform
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.analysis.cover import MAX_COUNTING_MPP
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.metrics.segmentation import segmentation_scores


@pytest.mark.parametrize("model", ["fast", "fast-lean", "fast-research", "teacher", "student"])
def test_shipped_models_find_the_nuclei(model, tissue):
    result = Analyzer(model)(tissue[0], mpp=0.25)
    assert segmentation_scores(result.labels, tissue[1])["aji"] > 0.65
    assert np.array_equal(np.unique(result.labels), np.arange(result.count + 1))
    assert len(result.table["area_um2"]) == len(result.outlines) == result.count
    assert Bundle.find(model).onnx.is_file()


@pytest.mark.parametrize("mpp", [0.13, 0.263, 0.46, 0.9])
def test_any_spacing_finds_the_same_nuclei(mpp, analyzer, tissue):
    rgb = cv2.resize(tissue[0], None, fx=0.25 / mpp, fy=0.25 / mpp, interpolation=cv2.INTER_AREA)
    labels = cv2.resize(analyzer(rgb, mpp).labels, (810, 523), interpolation=cv2.INTER_NEAREST_EXACT)
    assert segmentation_scores(labels, analyzer(tissue[0], 0.25).labels)["pq"] > 0.75


@pytest.mark.parametrize(("tile_size", "mpp"), [(64, 0.25), (200, 0.25), (333, 0.29), (256, 0.6)])
def test_the_tile_size_changes_nothing(tile_size, mpp, analyzer, tissue):
    whole, tiled = analyzer(tissue[0], mpp), Analyzer(device="cpu", tile_size=tile_size)(tissue[0], mpp)
    assert tiled.count == whole.count
    assert segmentation_scores(tiled.labels, whole.labels)["pq"] > 0.999
    assert np.array_equal(tiled.normalized, whole.normalized)
    assert tiled.tissue_mm2 == pytest.approx(whole.tissue_mm2)


def test_the_normalizer_never_changes_the_nuclei(analyzer, tissue):
    plain = Analyzer(normalizer="none", device="cpu")(tissue[0], 0.25)
    assert np.array_equal(plain.labels, analyzer(tissue[0], 0.25).labels)
    assert np.array_equal(plain.normalized, tissue[0])


@pytest.mark.parametrize("level", [255, 236, 150, 0])
def test_a_blank_image_passes_through(level, analyzer):
    blank = (level + np.random.default_rng(0).normal(0, 1, (90, 130, 3))).clip(0, 255).astype(np.uint8)
    result = analyzer(blank, 0.5)
    assert (result.count, result.tissue_mm2, len(result.table["hematoxylin"])) == (0, 0, 0)
    assert np.array_equal(result.normalized, blank)


@settings(max_examples=25)
@given(height=st.integers(1, 70), width=st.integers(1, 70), mpp=st.floats(0.05, MAX_COUNTING_MPP))
def test_outputs_have_the_size_of_any_input(analyzer, tissue, height, width, mpp):
    result = analyzer(tissue[0][:height, :width], mpp)
    assert (result.labels.shape, result.normalized.shape) == ((height, width), (height, width, 3))


def test_tissue_area_leaves_out_glass(analyzer, tissue):
    assert analyzer(tissue[0], 0.25).tissue_mm2 == pytest.approx(0.8 * 523 * 810 * 0.25**2 / 1e6, rel=0.1)


def test_replaced_weights_never_run_the_old_export(tissue, tmp_path):
    root = shutil.copytree(Bundle.shipped("fast").root, tmp_path / "copy")
    assert Analyzer(root, "none")(tissue[0], 0.25).count > 40
    weights = torch.load(root / "models/model.pt", weights_only=True)
    weights["decoders.nuclei.head.0.bias"] -= 100
    torch.save(weights, root / "models/model.pt")
    assert Analyzer(root, "none")(tissue[0], 0.25).count == 0


@pytest.mark.parametrize("rgb", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8), np.zeros((9, 9), np.uint8)])
def test_other_arrays_are_refused(rgb, analyzer):
    with pytest.raises(StainsegError, match="H×W×3 uint8"):
        analyzer(rgb, 0.25)


@pytest.mark.parametrize("name", ["almost-white-1", "no-tissue", "no-tissue-green-pen", "no-tissue-line"])
def test_real_glass_yields_no_nuclei(name, analyzer, real_data):
    assert analyzer(read_image(real_data / f"formats/awkward/{name}.png"), 0.5).count == 0


def test_many_threads_may_make_a_processs_first_calls_at_once():
    code = """
import sys, threading, numpy, stainseg_monai
runtime = stainseg_monai.Analyzer(workers=8).detector.runtime
gate, rgb = threading.Barrier(8), numpy.zeros((32, 48, 3), "u1")
sys.setswitchinterval(1e-6)
threads = [threading.Thread(target=lambda: (gate.wait(), print(runtime(rgb).shape))) for _ in range(8)]
for thread in threads:
    thread.start()
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=90).stdout
    assert printed.count(", 32, 48)") == 8


@pytest.mark.parametrize("model", ["fast", "fast-research"])
def test_integers_find_the_nuclei_that_floats_do(model, tissue):
    quick, exact = (Analyzer(model, device="cpu", precision=precision) for precision in ("auto", "f32"))
    assert quick.settings["precision"] == "int8" or platform.machine() != "x86_64"
    assert segmentation_scores(quick(tissue[0], 0.25).labels, exact(tissue[0], 0.25).labels)["pq"] > 0.96


def test_high_quality_gives_the_same_nuclei_whichever_way_up(tissue):
    rgb, high = tissue[0][:256, :384], Analyzer(quality="high", device="cpu")
    upright = high(rgb, 0.25).labels
    assert segmentation_scores(upright, tissue[1][:256, :384])["aji"] > 0.65
    for turns in (1, 2):
        assert segmentation_scores(np.rot90(high(np.rot90(rgb, turns), 0.25).labels, -turns), upright)["pq"] > 0.995
