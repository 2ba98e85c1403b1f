from contextlib import closing

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.pyramid import PyramidWriter
from stainseg_monai.io.slides.opening import open_slide, read_image
from stainseg_monai.io.slides.vendor import VendorSlide

SAVERS = {
    "upper.PNG": lambda path, rgb: Image.fromarray(rgb).save(path),
    "alpha.png": lambda path, rgb: Image.fromarray(rgb).convert("RGBA").save(path),
    "png_inside.tif": lambda path, rgb: Image.fromarray(rgb).save(path, "PNG"),
    "strips.tif": lambda path, rgb: tifffile.imwrite(path, rgb, rowsperstrip=50, compression="lzw"),
    "tiles.tif": lambda path, rgb: tifffile.imwrite(path, rgb, tile=(64, 128), compression="zlib"),
    "deep.tif": lambda path, rgb: tifffile.imwrite(path, rgb.astype(np.uint16) * 257),
    "planar.tif": lambda path, rgb: tifffile.imwrite(
        path, np.moveaxis(rgb, 2, 0), tile=(64, 64), photometric="rgb", planarconfig="separate"
    ),
    "channels.ome.tif": lambda path, rgb: tifffile.imwrite(
        path, np.moveaxis(rgb, 2, 0), photometric="minisblack", metadata={"axes": "CYX"}
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_layout_gives_the_same_pixels(name, tissue, tmp_path):
    SAVERS[name](tmp_path / name, tissue[0])
    with open_slide(tmp_path / name) as slide:
        assert np.array_equal(slide.read(Box(30, 70, 810, 523)), tissue[0][70:, 30:])


def test_transparent_pixels_are_glass(tmp_path):
    Image.new("RGBA", (4, 3), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert read_image(tmp_path / "clear.png").min() == 255


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (40000, 20000), "resolutionunit": "CENTIMETER"},
        {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeY": 500, "PhysicalSizeXUnit": "nm"}},
        {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "um"}},
    ],
)
def test_the_pixel_size_comes_from_the_file(options, tissue, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tissue[0], **options)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.pixel_size() == pytest.approx((0.25, 0.5))


def test_a_stated_pixel_size_wins_and_says_so(tissue, tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", tissue[0], resolution=(40000, 40000), resolutionunit="CENTIMETER")
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.pixel_size(0.5) == (0.5, 0.5)
    assert "the file says 0.25" in caplog.text


@pytest.mark.parametrize(("options", "cause"), [({}, "no pixel size"), ({"dpi": (72, 72)}, "is outside")])
def test_a_missing_or_implausible_pixel_size_is_not_guessed(options, cause, tissue, tmp_path):
    Image.fromarray(tissue[0]).save(tmp_path / "a.png", **options)
    with open_slide(tmp_path / "a.png") as slide, pytest.raises(StainsegError, match=f"{cause}.*--mpp"):
        slide.pixel_size()


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("kept_bytes", [0, 6, 100, 20000])
def test_a_cut_file_is_refused_by_name(name, kept_bytes, tissue, tmp_path):
    SAVERS[name](tmp_path / name, tissue[0])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept_bytes])
    with pytest.raises(StainsegError, match=name):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif"])
def test_greyscale_is_refused(name, tissue, tmp_path):
    Image.fromarray(tissue[0]).convert("L").save(tmp_path / name)
    with pytest.raises(StainsegError, match="greyscale"):
        open_slide(tmp_path / name)


@pytest.mark.parametrize("lossy", [False, True])
def test_a_pyramid_written_in_any_order_opens_in_openslide(lossy, tissue, tmp_path):
    rgb, bounds, path = tissue[0], Box(0, 0, 810, 523), tmp_path / "a.ome.tif"
    with closing(PyramidWriter(path, bounds, PixelSize(0.25, 0.26), colour=True, lossy=lossy)) as writer:
        for cell in reversed(list(bounds.cells(300, 170))):
            writer.write(cell.clip(bounds), rgb[cell.clip(bounds).within(bounds)])
        writer.finish()
    with VendorSlide(path) as independent, open_slide(path) as slide:
        assert np.abs(independent.read(bounds).astype(int) - rgb).mean() <= (2 if lossy else 0)
        assert slide.pixel_size() == (0.25, 0.26)
        assert np.abs(slide.overview()[:130, :202] - rgb[:520, :808].reshape(130, 4, 202, 4, 3).mean((1, 3))).mean() < 4


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "TCGA-CR-7395-01A-01-TS1.svs", "N2_BB_563479_1.ndpi"])
def test_real_slides_read_as_openslide_reads_them(name, real_data):
    path = real_data / "formats/slides" / name
    with open_slide(path) as slide, openslide.OpenSlide(path) as oracle:
        expected = np.asarray(oracle.read_region((700, 900), 0, (600, 500)).convert("RGB"))
        assert np.abs(slide.read(Box(700, 900, 1300, 1400)).astype(int) - expected).mean() < 0.5
