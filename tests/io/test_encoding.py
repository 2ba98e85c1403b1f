import pickle
import zlib
from contextlib import closing

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io import pyramid
from stainseg_monai.io.codecs import deflate
from stainseg_monai.io.images_like import write_picture
from stainseg_monai.io.pyramid import PyramidWriter, tiff_encoder
from stainseg_monai.io.slides.opening import open_slide, read_image
from stainseg_monai.io.slides.pixels import onto_white
from stainseg_monai.io.slides.vendor import VendorSlide

NOISE = np.random.default_rng(0).integers(0, 256, (530, 2100, 4), np.uint8)


def levels_of(path):
    with tifffile.TiffFile(path) as tiff:
        return [level.asarray() for level in tiff.series[0].levels]


@pytest.mark.parametrize("length", [1, 8, 9, 5000])
def test_zlib_reads_what_is_deflated(length):
    values = NOISE.ravel()[:length] // 64
    assert zlib.decompress(deflate(values)) == values.tobytes()


@settings(max_examples=5)
@given(st.sampled_from([300, 512, 700, 1024, 2048]), st.sampled_from([170, 512, 1024]), st.randoms())
def test_pieces_of_any_size_in_any_order_make_the_same_pyramid(tmp_path_factory, width, height, random):
    rgb, bounds, folder = NOISE[..., :3], Box(0, 0, 2100, 530), tmp_path_factory.mktemp("pyramid")
    encoder = pickle.loads(pickle.dumps(tiff_encoder(bounds, colour=True)))
    boxes = [cell.clip(bounds) for cell in bounds.cells(width, height)]
    random.shuffle(boxes)
    for name, parts in {"pieces": boxes, "whole": [bounds]}.items():
        with closing(PyramidWriter(folder / name, bounds, None, colour=True)) as writer:
            for box in parts:
                writer.add(encoder.encode(box, rgb[box.within(bounds)]))
            writer.finish()
    pieces, whole = levels_of(folder / "pieces"), levels_of(folder / "whole")
    assert len(pieces) == 3 and np.array_equal(pieces[0], rgb)
    assert all(map(np.array_equal, pieces, whole))


def test_a_pyramid_with_a_gap_is_not_finished(tmp_path):
    with closing(PyramidWriter(tmp_path / "a.tif", Box(0, 0, 600, 20), None, colour=True)) as writer:
        writer.write(Box(0, 0, 599, 20), NOISE[:20, :599, :3])
        with pytest.raises(RuntimeError, match="not covered"):
            writer.finish()


def test_a_large_pyramid_is_a_bigtiff_that_openslide_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(pyramid, "_BIGTIFF_FROM_BYTES", 0)
    rgb, bounds = NOISE[:77, :601, :3], Box(0, 0, 601, 77)
    with closing(PyramidWriter(tmp_path / "a.tif", bounds, PixelSize(0.3, 0.3), colour=True)) as writer:
        writer.write(bounds, rgb)
        writer.finish()
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff, VendorSlide(tmp_path / "a.tif") as slide:
        assert tiff.is_bigtiff and len(slide.downsamples) == 2
        assert np.array_equal(slide.read(bounds), rgb)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("shape", [(1, 1), (301, 517)])
def test_pillow_reads_a_written_picture_with_its_pixel_size(name, shape, tmp_path):
    rgb = NOISE[: shape[0], : shape[1], :3]
    write_picture(tmp_path / name, rgb, PixelSize(0.25, 0.5))
    with Image.open(tmp_path / name) as picture, open_slide(tmp_path / name) as slide:
        assert np.array_equal(picture, rgb)
        assert slide.recorded_size == pytest.approx((0.25, 0.5))


@pytest.mark.parametrize("options", [{}, {"progressive": True, "subsampling": 1}, {"keep_rgb": True}])
def test_a_jpeg_has_the_pixels_that_pillow_gives_it(options, tissue, tmp_path):
    Image.fromarray(tissue[0][:99, :131]).save(tmp_path / "a.jpg", **options)
    with Image.open(tmp_path / "a.jpg") as picture:
        assert np.array_equal(read_image(tmp_path / "a.jpg"), picture)


def test_transparent_pixels_are_blended_with_white():
    rgba = NOISE[:50, :70]
    alpha = rgba[..., 3:] / 255
    assert np.array_equal(onto_white(rgba), np.rint(rgba[..., :3] * alpha + 255 * (1 - alpha)))
