import inspect

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, EnsureChannelFirstd, LoadImaged, MapTransform
from PIL import Image

from stainseg_monai import StainsegError, transforms
from stainseg_monai.stain.synthetic import synthetic_tissue
from stainseg_monai.transforms import GradientDensityd, RandGlassd, RandStain, SobelChannelsd
from stainseg_monai.transforms.layout import to_channels

RGB, LABELS = synthetic_tissue(48, 80, seed=2)
AUGMENTATIONS = ["RandStaind", "RandChromatind", "RandScannerd", "RandHarshScannerd", "RandGlassd"]
# Each form in which an image may come, and the way back to 3×H×W from 0 to 1.
FORMS = {
    "uint8 picture": (RGB, to_channels),
    "uint8 tensor": (torch.tensor(RGB).permute(2, 0, 1), lambda image: image.numpy() / 255),
    "floats to 255": (to_channels(RGB) * 255, lambda image: image / 255),
    "tensor to 1": (torch.tensor(to_channels(RGB)), np.asarray),
    "with alpha": (np.dstack([RGB, np.full(LABELS.shape, 255, np.uint8)]), lambda image: to_channels(image[..., :3])),
}


def augmented(name, item, **arguments):
    return getattr(transforms, name)(prob=1.0, **arguments).set_random_state(3)(item)


@pytest.mark.parametrize("name", [name for name in transforms.__all__ if name.endswith("d")])
def test_a_dictionary_transform_is_a_map_transform_that_takes_keys(name):
    assert issubclass(getattr(transforms, name), MapTransform)
    assert "keys" in inspect.signature(getattr(transforms, name)).parameters


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_does_the_same_to_every_form_of_an_image_and_keeps_the_form(name, form):
    image, to_standard = FORMS[form]
    expected = augmented(name, {"image": to_channels(RGB), "label": LABELS})["image"]
    item = augmented(name, {"tile": image, "label": LABELS, "other": "stays"}, keys="tile")
    assert (type(item["tile"]), item["tile"].dtype, item["tile"].shape) == (type(image), image.dtype, image.shape)
    assert np.allclose(to_standard(item["tile"]), expected, atol=0.51 / 255)
    assert np.abs(expected - to_channels(RGB)).max() > 0.02
    assert item["other"] == "stays"


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_composes_with_monais_loader(name, channels_first, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "image.png")
    Image.fromarray(LABELS.astype(np.uint16)).save(tmp_path / "label.png")
    keys = ["image", "label"]
    load = Compose([LoadImaged(keys), *[EnsureChannelFirstd(keys)] * channels_first])
    loaded = load({key: tmp_path / f"{key}.png" for key in keys})
    item = augmented(name, loaded)
    expected = augmented(name, {"image": to_channels(RGB.transpose(1, 0, 2)), "label": LABELS.T})
    assert isinstance(item["image"], MetaTensor)
    assert item["image"].meta["filename_or_obj"].endswith("image.png")
    assert np.allclose(item["image"].movedim(0 if channels_first else -1, 0) / 255, expected["image"], atol=1e-4)
    assert np.array_equal(item["label"].squeeze(), expected["label"])


def test_images_under_several_keys_are_covered_by_the_same_glass():
    item = RandGlassd(["a", "b"], prob=1.0).set_random_state(0)({"a": RGB, "b": RGB})
    assert np.array_equal(item["a"], item["b"])
    assert not np.array_equal(item["a"], RGB)


@pytest.mark.parametrize("form", FORMS)
def test_the_density_of_edges_does_not_depend_on_the_form(form):
    expected = GradientDensityd()({"image": to_channels(RGB)})["image_density"].item()
    assert 0.01 < expected < 0.95
    assert GradientDensityd()({"image": FORMS[form][0]})["image_density"].item() == pytest.approx(expected, abs=1e-3)


def test_the_gradients_of_unsigned_pixels_do_not_wrap_around():
    expected = SobelChannelsd()({"image": to_channels(RGB)})["image"]
    assert np.allclose(SobelChannelsd()({"image": RGB})["image"].movedim(-1, 0) / 255, expected, atol=1e-3)


@pytest.mark.parametrize(("image", "cause"), [(RGB * 257.0, "scale it"), (RGB[None, ..., 0], "give RGB")])
def test_an_image_that_cannot_be_read_as_rgb_is_refused(image, cause):
    with pytest.raises(StainsegError, match=cause):
        RandStain(prob=1.0)(image)
