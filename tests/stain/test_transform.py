import pickle

import numpy as np
import pytest
import torch
from monai.data import DataLoader, Dataset, MetaTensor
from monai.transforms import Compose, LoadImaged
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.transforms import NormalizeStain, NormalizeStaind
from stainseg_monai.transforms.normalization import _Images

TILES = [
    synthetic_tissue(96, 120, seed=1, stains=np.array([[0.6, 0.7, blue], [0.1, 0.8, 0.5]]))[0] for blue in (0.3, 0.5)
]
FORMS = {
    "array": lambda rgb: rgb,
    "floats with alpha": lambda rgb: np.dstack([rgb, np.full(rgb.shape[:2], 51)]) / 255,
    "tensor": lambda rgb: torch.from_numpy(rgb).permute(2, 0, 1),
    "floats to 255": lambda rgb: MetaTensor(rgb.transpose(2, 0, 1).astype(np.float32), meta={"name": "a"}),
    "batch": lambda rgb: torch.from_numpy(np.stack([rgb, rgb])).permute(0, 3, 1, 2) / 255,
    "batch with channels last": lambda rgb: np.stack([rgb, rgb]),
}


@pytest.fixture(scope="module")
def guided():
    return NormalizeStain(mpp=0.5)


@pytest.fixture(scope="module")
def shared():
    return NormalizeStain("macenko").fit(TILES)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_an_image_gets_the_colours_of_a_run_in_the_same_form(form, guided, analyzer):
    given = form(TILES[0].copy())
    normalized, expected = guided(given), form(analyzer(TILES[0], 0.5).normalized)
    assert (type(normalized), normalized.dtype, normalized.shape) == (type(given), given.dtype, given.shape)
    assert np.abs(np.float32(normalized) - np.float32(expected)).max() <= 1.01 * float(expected.max()) / 200
    assert np.array_equal(given, form(TILES[0]))
    assert not isinstance(given, MetaTensor) or normalized.meta["name"] == "a"


def test_a_batch_is_fitted_image_by_image_until_a_fit_is_shared(shared):
    alone = NormalizeStain("macenko")
    assert np.array_equal(alone(np.stack(TILES)), [alone(tile) for tile in TILES])
    corner = TILES[0][:20, :20]
    assert np.array_equal(shared(corner), shared(TILES[0])[:20, :20])
    assert not np.array_equal(alone(corner), alone(TILES[0])[:20, :20])


def test_a_shared_fit_survives_pickling_and_a_cube_file(shared, tmp_path):
    (tmp_path / "fit.cube").write_bytes(shared.colour_map.to_cube())
    assert np.array_equal(pickle.loads(pickle.dumps(shared))(TILES[0]), shared(TILES[0]))
    assert np.abs(np.int16(NormalizeStain(tmp_path / "fit.cube")(TILES[0])) - shared(TILES[0])).max() <= 1


@pytest.mark.parametrize("form", ["tensor", "batch"])
def test_the_look_up_for_other_devices_agrees_with_the_cpu(form, shared):
    given = FORMS[form](TILES[1])
    assert torch.equal(_Images(given).looked_up(torch.from_numpy(shared.colour_map.even_levels())), shared(given))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_batch_stays_on_the_gpu(guided, shared):
    batch = FORMS["batch"](TILES[0])
    for transform in (guided, shared):
        normalized = transform(batch.cuda())
        assert normalized.is_cuda
        assert torch.allclose(normalized.cpu(), transform(batch), atol=1e-6)


def test_it_follows_load_image_in_a_loaders_workers_after_use_in_the_parent(tmp_path):
    items = [{"image": tmp_path / f"{number}.png"} for number in range(2)]
    for item, tile in zip(items, TILES, strict=True):
        Image.fromarray(tile).save(item["image"])
    dataset = Dataset(
        items, Compose([LoadImaged("image", ensure_channel_first=True), NormalizeStaind("image", mpp=0.5)])
    )
    expected = torch.stack([dataset[number]["image"] for number in range(2)])
    (batch,) = DataLoader(dataset, batch_size=2, num_workers=1, timeout=120)
    assert (batch["image"] - expected).abs().max() <= 1


def test_what_cannot_work_is_refused(guided):
    with pytest.raises(StainsegError, match="needs the pixel size"):
        NormalizeStain()
    with pytest.raises(StainsegError, match=r"shape \(1, 96, 120\)"):
        guided(torch.zeros(1, 96, 120))
