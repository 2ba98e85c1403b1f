import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stainseg_monai import Analyzer
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.core.model_spec import ModelSpec, network_geometry
from stainseg_monai.networks import build_network


def measured_reach(network, stride):
    """With positive weights and inputs no path is cut, so the gradient covers all that a block of outputs can see."""
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.constant_(module.weight, 1 / module.weight[0].numel())
            if module.bias is not None:
                torch.nn.init.zeros_(module.bias)
    image = torch.ones(1, 3, stride, 1024, requires_grad=True)
    network.eval()(image)[0, 0, :, 512 : 512 + stride].sum().backward()
    seen = image.grad.abs().sum(dim=(0, 1, 2)).nonzero()
    return int(max(512 - seen.min(), seen.max() + 1 - (512 + stride)))


@pytest.mark.parametrize(
    "architecture",
    [
        {"name": "FastNet", "widths": [2, 2, 2]},
        {"name": "FastNet", "widths": [2, 2, 2, 2]},
        {"name": "FastNet", "widths": [2, 2, 2, 2, 2]},
        {"name": "AttCycle", "widths": [2, 2, 2]},
        {"name": "ResidualUNet", "widths": [2, 2, 2], "blocks": 2},
    ],
    ids=str,
)
def test_the_halo_is_the_networks_reach(architecture):
    geometry = network_geometry(architecture)
    assert 0 <= geometry["halo_px"] - measured_reach(build_network(architecture), geometry["stride_px"]) <= 6


def test_channels_are_found_by_name():
    bundle = Bundle.shipped("teacher")
    names = ["nucleus", "centre", "offset_x", "offset_y", "type:a b", "type:c", "red", "green", "blue", "x", "y"]
    metadata = json.loads(json.dumps(bundle.metadata))
    metadata["network_data_format"]["outputs"]["pred"]["channel_def"] = dict(sorted(zip(map(str, range(11)), names)))  # noqa: B905
    spec = ModelSpec.from_metadata(metadata, bundle.architecture)
    assert (spec.types, spec.type_channels, spec.colour_channels) == (("a b", "c"), [4, 5], [6, 7, 8])


@pytest.mark.parametrize("levels", [4, 5])
def test_deeper_networks_give_the_same_maps_in_tiles(levels, tissue, bundle_of):
    architecture = {"name": "FastNet", "widths": [4] * levels}
    torch.manual_seed(0)
    analyzer = Analyzer(bundle_of(build_network(architecture), architecture), "none", None, "cpu", 100, "f32")
    rgb, maps = np.tile(tissue[0][:70, :600], (1, 2, 1)), {}
    analyzer.detector.decode = lambda seen, placement: (
        maps.update({placement.interior: (placement.window, seen)})
        or (analyzer.detector.decoder.decode(seen - 100, placement))
    )
    analyzer(rgb, 0.5)
    whole = analyzer.detector.infer(ModelGrid(CELL, CELL).to_model(rgb))
    assert any(window.left for window, _ in maps.values())
    for interior, (window, seen) in maps.items():
        np.testing.assert_allclose(
            seen[:, *interior.within(window)], whole[:, *interior.within(window._replace(left=0))], atol=1e-6
        )


@given(side=st.integers(3, 70), cut=st.integers(1, 30))
def test_resampling_does_not_depend_on_where_a_tile_is_cut(side, cut):
    grid, ids = ModelGrid(side, side), np.arange(CELL * 40 * CELL, dtype=np.uint16).reshape(CELL, -1)
    assert np.array_equal(grid.labels_to_image(ids)[:, cut * side :], grid.labels_to_image(ids[:, cut * CELL :]))
