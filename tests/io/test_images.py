from contextlib import closing

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageOps

from stainseg_monai import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.pyramid import PyramidWriter
from stainseg_monai.io.slides.opening import open_slide, read_image
from stainseg_monai.io.slides.vendor import VendorSlide
from tests.io.slides import sparse_tiff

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


def test_jpeg_planes_that_bio_formats_tags_as_ycbcr_are_red_green_and_blue(tissue, tmp_path):
    planes, options = np.moveaxis(tissue[0], 2, 0), {"planarconfig": "separate", "compression": "jpeg"}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", planes, photometric="rgb", tile=(256, 256), **options)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags["PhotometricInterpretation"].overwrite(6)
    assert np.abs(np.int16(read_image(path)) - tissue[0]).mean() < 3


def test_transparent_pixels_are_glass(tmp_path):
    Image.new("RGBA", (4, 3), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert read_image(tmp_path / "clear.png").min() == 255


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (40000, 20000), "resolutionunit": "CENTIMETER"},
        {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeY": 500, "PhysicalSizeXUnit": "nm"}},
        *(
            {"imagej": True, "resolution": (4, 2), "metadata": {"unit": unit}}
            for unit in ("um", "microns", "Micrometer", "\\u00B5m", "\\u03BCm")
        ),
        {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeXUnit": "μm"}},
        {"description": "ImageJ=1.54\nunit=μm\n".encode(), "resolution": (4, 2), "metadata": None},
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


@pytest.mark.parametrize("size", [PixelSize(0.25, 0.25), None])
def test_openslide_and_tifffile_both_see_every_level_that_is_written(size, tissue, tmp_path):
    rgb, bounds, path = np.tile(tissue[0][:100], (1, 3, 1)), Box(0, 0, 2430, 100), tmp_path / "a.svs"
    with closing(PyramidWriter(path, bounds, size, colour=True)) as writer:
        writer.write(bounds, rgb)
        writer.finish()
    with openslide.OpenSlide(path) as other, tifffile.TiffFile(path) as tiff, open_slide(path) as slide:
        (series,) = tiff.series
        assert other.level_dimensions == ((2430, 100), (608, 25), (152, 7))
        assert np.array_equal(np.asarray(other.read_region((0, 0), 2, (152, 7)))[..., :3], series.levels[2].asarray())
        assert np.array_equal(series.asarray(), rgb) and slide.recorded_size == size


def test_ids_are_written_as_int32(tmp_path):
    ids, bounds = np.arange(600, dtype=np.uint32).reshape(20, 30) * 1000, Box(0, 0, 30, 20)
    with closing(PyramidWriter(tmp_path / "a.ome.tif", bounds, PixelSize(1, 1), colour=False)) as writer:
        writer.write(bounds, ids)
        writer.finish()
    stored = tifffile.imread(tmp_path / "a.ome.tif")
    assert stored.dtype == np.int32 and np.array_equal(stored, ids)


@pytest.mark.parametrize("reader", [open_slide, VendorSlide])
def test_a_reduced_box_comes_from_the_coarsest_level_that_is_fine_enough(reader, tissue, tmp_path):
    rgb = tissue[0][:512, :768]
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(rgb, tile=(64, 64))
        writer.write(255 - rgb[::4, ::4], tile=(64, 64), subfiletype=1)  # inverted, to tell the levels apart
    with reader(tmp_path / "a.tif") as slide:
        assert slide.downsamples == [1, 4]
        assert np.array_equal(slide.read_reduced(Box(256, 128, 768, 384), 4), 255 - rgb[128:384:4, 256::4])
        assert abs(slide.read_reduced(slide.bounds, 2).mean() - rgb.mean()) < 1
        assert slide.read_reduced(Box(767, 500, 768, 512), 8).shape == (2, 1, 3)


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_tiled_tiff_is_turned_upright_and_qupath_gets_the_stored_coordinates(tag, tissue, tmp_path):
    stored, path = tissue[0][:100, :150], tmp_path / "a.tif"
    spacing = {"resolution": (4e4, 2e4), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as writer:
        writer.write(stored, tile=(32, 32), extratags=[(274, "H", 1, tag)], **spacing)
        writer.write(stored[::2, ::2], tile=(32, 32), subfiletype=1)

    def upright(pixels):
        picture = Image.fromarray(pixels)
        picture.getexif()[274] = tag
        return np.asarray(ImageOps.exif_transpose(picture))

    with open_slide(path) as slide:
        assert np.array_equal(slide.read(Box(7, 40, 90, 99)), upright(stored)[40:99, 7:90])
        assert np.array_equal(slide.overview(), upright(stored[::2, ::2]))
        assert slide.recorded_size == ((0.5, 0.25) if tag > 4 else (0.25, 0.5))
        assert slide.qupath_differs == (tag > 1)
        pixels = np.random.default_rng(0).integers(100, size=(50, 2))
        x, y = slide.to_qupath(pixels + 0.5).astype(int).T
        assert np.array_equal(stored[y, x], upright(stored)[pixels[:, 1], pixels[:, 0]])
        assert np.array_equal(slide.from_qupath(slide.to_qupath(pixels)), pixels)


def test_a_sparse_tiff_has_the_bounds_that_openslide_gives_it(tissue, tmp_path):
    path = sparse_tiff(tmp_path / "a.tif", tissue[0][:150, :230], present=Box(70, 40, 230, 100))
    with open_slide(path) as slide, VendorSlide(path) as other:
        assert slide.scanned == other.scanned == (64, 32, 230, 128)
        assert np.array_equal(slide.read(slide.bounds), other.read(other.bounds))
        assert slide.to_qupath(np.array([[70.0, 40.0]])).tolist() == [[6, 8]]


@pytest.mark.parametrize("scale", [1, 4, 16, 64, 257])
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_white_padding_and_hot_pixels_do_not_change_the_bit_depth(scale, name, tissue, tmp_path):
    rgb = tissue[0][:100, :100]
    samples = np.pad(rgb.astype(np.uint16) * scale, [(0, 300), (0, 20), (0, 0)], constant_values=65535)
    samples[0, 0] = 50000
    imagecodecs.imwrite(tmp_path / name, samples)
    assert np.array_equal(read_image(tmp_path / name)[1:100, :100], rgb[1:])


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "TCGA-CR-7395-01A-01-TS1.svs", "N2_BB_563479_1.ndpi"])
def test_real_slides_read_as_openslide_reads_them(name, real_data):
    path = real_data / "formats/slides" / name
    with open_slide(path) as slide, openslide.OpenSlide(path) as oracle:
        expected = np.asarray(oracle.read_region((700, 900), 0, (600, 500)).convert("RGB"))
        assert np.abs(slide.read(Box(700, 900, 1300, 1400)).astype(int) - expected).mean() < 0.5
