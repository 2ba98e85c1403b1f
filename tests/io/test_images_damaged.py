"""A file that was cut short, or whose end is still zeros, is refused rather than read in part."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.io.slides.opening import read_image
from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.io.slides import ome_tiff

SCAN = synthetic_tissue(160, 240, seed=3)[0]


def aperio(path):
    header = "Aperio Image Library v12\n240x160|MPP = 0.5"
    with tifffile.TiffWriter(path) as writer:
        writer.write(SCAN, tile=(64, 64), compression="jpeg", description=header, metadata=None)
        writer.write(SCAN[::3, ::3], compression="jpeg", description=header, metadata=None)


def jpeg_with_thumbnail(path):
    thumbnail = bytes(imagecodecs.jpeg8_encode(SCAN[:16, :16]))
    Image.fromarray(SCAN).save(path, "JPEG", quality=95, exif=b"Exif\0\0II*\0\x08\0\0\0" + bytes(6) + thumbnail)


SAVERS = {
    "a.svs": aperio,
    "thumbnail.jpg": jpeg_with_thumbnail,
    "progressive.jpg": lambda path: Image.fromarray(SCAN).save(path, progressive=True),
    **dict.fromkeys(
        ["a.jp2", "a.png", "a.bmp", "a.webp"], lambda path: Image.fromarray(SCAN).save(path, lossless=True)
    ),
    "plain.tif": lambda path: tifffile.imwrite(path, SCAN),
    "plain tiles.tif": lambda path: tifffile.imwrite(path, SCAN, tile=(32, 48)),
    "libtiff.tif": lambda path: Image.fromarray(SCAN).save(path, compression="jpeg"),
    "scenes.ome.tif": lambda path: ome_tiff(path, ("1", SCAN, 0.5), ("2", SCAN[::-1], 0.5)),
    "imagej.tif": lambda path: tifffile.imwrite(path, np.moveaxis(SCAN, 2, 0), imagej=True, truncate=True),
    **{
        f"{codec}.tif": lambda path, codec=codec: tifffile.imwrite(path, SCAN, tile=(64, 64), compression=codec)
        for codec in ("jpeg", "jpeg2000", "zlib", "lzw", "zstd", "packbits")
    },
}


@pytest.mark.parametrize("name", SAVERS)
def test_an_unfinished_copy_is_refused_with_cause_and_remedy(name, tmp_path):
    SAVERS[name](path := tmp_path / name)
    whole = path.read_bytes()
    assert np.abs(np.int16(read_image(path)) - SCAN).mean() < 6
    for share in (0.31, 0.51, 0.91):
        arrived = whole[: int(share * len(whole))]
        for content in (arrived, arrived.ljust(len(whole), b"\0")):
            path.write_bytes(content)
            with pytest.raises(StainsegError, match=f"{name}: .*damaged.*again") as caught:
                read_image(path)
            assert "index out of range" not in str(caught.value)


@pytest.mark.parametrize("name", ["jpeg.tif", "jpeg2000.tif"])
def test_one_unfinished_tile_among_whole_ones_is_refused(name, tmp_path):
    SAVERS[name](path := tmp_path / name)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        start, length = tiff.pages[0].dataoffsets[5], tiff.pages[0].databytecounts[5]
        tiff.filehandle.seek(start + length - length // 3)
        tiff.filehandle.write(bytes(length // 3))
    with pytest.raises(StainsegError, match="tile 5"):
        read_image(path)


def test_a_jpeg_with_a_gap_is_refused_but_not_one_with_a_trailer_or_a_flat_area(tmp_path):
    jpeg_with_thumbnail(path := tmp_path / "a.jpg")
    whole, expected = path.read_bytes(), read_image(path)
    path.write_bytes(whole + b"\xff\xda a camera's trailer" + bytes(2000))
    assert np.array_equal(read_image(path), expected)
    path.write_bytes(whole[:5000] + bytes(4096) + whole[9096:])
    with pytest.raises(StainsegError, match="damaged"):
        read_image(path)
    Image.new("RGB", (1000, 1000), "white").save(path, optimize=True)
    assert bytes(2000) in path.read_bytes() and read_image(path).min() == 255


def test_black_padding_in_an_uncompressed_tiff_is_no_damage(tmp_path):
    y, x = np.indices(SCAN.shape[:2])
    for inside in (y < 100, (y < 100) & (x < 200), np.hypot(x - 115, y - 70) < 60):
        tifffile.imwrite(tmp_path / "a.tif", padded := SCAN * inside[..., None])
        assert np.array_equal(read_image(tmp_path / "a.tif"), padded)


def test_an_ome_tiff_that_has_lost_only_the_names_of_its_images_is_refused(tmp_path):
    path = ome_tiff(tmp_path / "a.ome.tif", ("label", np.tile(SCAN, (2, 1, 1)), None), ("scan", SCAN, 0.5))
    whole = path.read_bytes()
    for kept in (whole.rindex(b"<?xml"), len(whole) - 200):
        for content in (whole[:kept], whole[:kept].ljust(len(whole), b"\0")):
            path.write_bytes(content)
            with pytest.raises(StainsegError, match="truncated or damaged"):
                read_image(path)
