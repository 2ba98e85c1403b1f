"""The path that CUDA takes, against the reference. It runs on PyTorch's CPU device, and on CUDA where there is one."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stainseg_monai import Analyzer
from stainseg_monai.analysis.detector import Detector
from stainseg_monai.analysis.runtimes import device_decoding, lanes, on_torch
from stainseg_monai.analysis.runtimes.on_torch import TorchRuntime
from stainseg_monai.core.options import Options
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.networks.loading import load_network
from stainseg_monai.nuclei.augmentation import ALL_VIEWS, mean_over_views
from stainseg_monai.nuclei.decoder import Decoder

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def rgb(tissue):
    return tissue[0][:203, 150:480]


def on_device(device, kind=Detector, exact=True, **options):
    detector = kind(Options(**options))
    detector.runtime = TorchRuntime(load_network(detector.bundle), device, exact)
    return Analyzer(options=detector.options, detector=detector)


class DecodesOnHost(Detector):
    def decode(self, maps, placement):
        return super().decode(maps, placement)


def assert_same_assignment(found, expected):
    for name in ("seed_y", "seed_x", "centre_logits", "labels", "foreground"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name, strict=True)
    np.testing.assert_allclose(found.type_probabilities, expected.type_probabilities, atol=1e-4, strict=True)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32 - 1),
    cells=st.tuples(st.integers(1, 4), st.integers(1, 5)),
    decoder=st.builds(
        Decoder,
        foreground=st.sampled_from([0.5, 0.37]),
        centre=st.sampled_from([0.2, 0.6, 0.9999]),
        seed_radius_px=st.integers(1, 3),
        reach_px=st.sampled_from([1.0, 4.5, 6.0]),
        type_channels=st.sampled_from([(), (4,), (6, 4, 5)]),
    ),
    has_ties=st.booleans(),
)
def test_any_maps_are_assigned_as_the_reference_assigns_them(device, seed, cells, decoder, has_ties):
    random = np.random.default_rng(seed)
    maps = random.normal(size=(7, 16 * cells[0], 16 * cells[1])).astype(np.float32) * 2
    if has_ties:  # flat peaks, and offsets that point between two pixels
        maps = (np.rint(maps * 16) / 16)[:, ::2, ::2].repeat(2, axis=1).repeat(2, axis=2)
    tissue = random.random(cells) < 0.3
    padded = device_decoding.assign(decoder, *(torch.tensor(x, device=device) for x in (maps, tissue)), maps[0].size)
    found = device_decoding.unpadded(*(part.cpu().numpy() for part in padded))
    assert_same_assignment(found, decoder.assign(maps, tissue))


@pytest.mark.parametrize(("shape", "seeds"), [((48, 64), 300), ((592, 592), 2**15), ((784, 784), 2**16)])
def test_more_seeds_than_slots_or_than_short_labels_hold_lose_none(device, shape, seeds):
    network, decoder = torch.nn.Conv2d(3, 4, 1, bias=False), Decoder(centre=0.5, seed_radius_px=1, reach_px=1)
    network.weight.data[:] = torch.tensor([1.0, 1, 0, 0])[:, None, None, None]
    dotted, tissue = np.zeros((*shape, 3), np.uint8), np.ones(np.divide(shape, 16).astype(int), bool)
    dotted[::3, ::3] = 255
    found, maps = TorchRuntime(network, device, True).assign(dotted, ALL_VIEWS[:1], decoder, shape, tissue, True)
    assert len(found.seed_y) > seeds
    assert_same_assignment(found, decoder.assign(maps, tissue))


def test_views_are_turned_back_as_the_reference_turns_them(device, rgb):
    torch.manual_seed(0)
    runtime = TorchRuntime(torch.nn.Conv2d(3, 7, 3, padding=1), device, exact=True)
    for views in (*((view,) for view in ALL_VIEWS), ALL_VIEWS):
        expected = mean_over_views(runtime, rgb[:32, :48], views)
        np.testing.assert_allclose(runtime.mean_over_views(rgb[:32, :48], views), expected, atol=1e-5)


@pytest.mark.parametrize("options", [{"tile_size": 256}, {"model": "teacher"}, {"quality": "high"}], ids=str)
def test_analysis_is_the_same_whichever_side_decodes(device, rgb, options, monkeypatch):
    options = {"normalizer": None if "model" in options else "none", **options}
    expected = on_device(device, DecodesOnHost, **options)(rgb, 0.25)
    monkeypatch.delattr(Decoder, "assign")
    found = on_device(device, **options)(rgb, 0.25)
    assert found.count > 5
    assert np.array_equal(found.labels, expected.labels)
    assert np.array_equal(found.normalized, expected.normalized)
    for name, column in expected.table.items():
        expected_column = pytest.approx(column, abs=1e-4, nan_ok=True) if column.dtype.kind == "f" else column.tolist()
        assert found.table[name].tolist() == expected_column, name


def test_pytorch_and_openvino_agree(device, tissue):
    in_openvino = Analyzer(normalizer="none", device="cpu", precision="f32")(tissue[0], 0.25)
    in_pytorch = on_device(device, exact=False, normalizer="none")(tissue[0], 0.25)
    assert segmentation_scores(in_pytorch.labels, in_openvino.labels)["pq"] > 0.97


def test_replaced_steps_still_run(device, rgb):
    class SeesNothing(Detector):
        def infer(self, model_rgb):
            return super().infer(model_rgb) - 100

    class SeesGlass(Detector):
        def preprocess(self, patch):
            return np.full_like(patch.model_rgb, 245)

    class Doubting(Decoder):
        def decode(self, maps, placement):
            return super().decode(maps - 100, placement)

    analyzers = [on_device(device, kind, normalizer="none") for kind in (SeesNothing, SeesGlass, *[Detector] * 3)]
    doubting, patched, strict = (analyzer.detector for analyzer in analyzers[2:])
    doubting.decoder = Doubting()
    patched.decode = doubting.decode
    assert analyzers[-1](rgb[:, -160:], 0.25).count > 3
    strict.decoder = replace(strict.decoder, centre=1 - 1e-9)
    assert [analyzer(rgb[:, -160:], 0.25).count for analyzer in analyzers] == [0] * 5


def a_whole_step(runtime, device, height, width):
    """Test-time augmentation, the network and the assignment, ready to be called on a batch of two."""
    predict, decoder = replace(runtime._predict, views=ALL_VIEWS[::7]), Decoder(type_channels=(4, 5, 6))
    step = on_torch._PredictAndAssign(predict, decoder, (height, width), height * width // 64, with_maps=False)
    shapes = (2, height, width, 3), (2, height // 16, width // 16)
    inputs = [torch.zeros(shape, dtype=torch.uint8, device=device) for shape in shapes]
    return lambda: step(*inputs)


def test_a_step_reads_no_value_on_the_host_and_returns_few_bytes(monkeypatch):
    """Tensors on the meta device have no values, so whatever would wait for one, or mix devices, raises an error."""
    monkeypatch.setattr(on_torch, "pick_device", torch.device)
    outputs, _ = a_whole_step(TorchRuntime(torch.nn.Conv2d(3, 7, 1), "meta", False), "meta", 1120, 1088)()
    assert sum(output.nbytes for output in outputs) < 3.4 * 1120 * 1088


@needs_cuda
def test_cuda_is_never_waited_for_within_a_step():
    step = a_whole_step(on_device("cuda", exact=False).detector.runtime, "cuda", 64, 96)
    with torch.inference_mode():
        step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert len(step()) == 2
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("exact", "fits", "batches"), [(False, 9, [3, 3]), (False, 1, [1] * 6), (True, 9, [1] * 6)], ids=str
)
def test_tiles_that_wait_form_batches_that_fit_and_get_their_own_maps(device, rgb, exact, fits, batches):
    network, all_busy, go_on, sizes = torch.nn.Conv2d(3, 4, 1), threading.Barrier(3), threading.Event(), []
    runtime = TorchRuntime(network, device, exact)
    tiles = [rgb[top : top + 32, :width] for top in (0, 50, 100) for width in (32, 48)]
    alone = [runtime(tile) for tile in tiles]

    def occupy_a_lane(pixels):
        all_busy.wait(30)
        go_on.wait(30)
        return [[]]

    def count(_, inputs):
        if len(inputs[0]) > fits:
            raise torch.OutOfMemoryError
        sizes.append(len(inputs[0]))

    network.register_forward_pre_hook(count)
    with ThreadPoolExecutor(8) as pool:
        for lane in range(lanes._LANES):
            pool.submit(runtime._lanes, occupy_a_lane, rgb[: lane + 1])
        all_busy.wait(30)
        together = pool.map(runtime, tiles)
        while len(runtime._lanes._waiting) < len(tiles):
            time.sleep(0.001)
        go_on.set()
    np.testing.assert_allclose(np.dstack(list(together)), np.dstack(alone), atol=1e-2)
    assert sizes == batches


def test_a_fault_reaches_its_caller_and_leaves_the_lanes_working(device, rgb):
    runtime = TorchRuntime(torch.nn.Conv2d(3, 4, 5), device, exact=False)
    for _ in range(3):
        with pytest.raises(RuntimeError, match="size"):
            runtime(rgb[:2, :2])
    assert runtime(rgb[:8, :9]).shape == (4, 4, 5)
