"""Bio-Formats, through which QuPath and Fiji read most files, sees our results and their sources as we say it does."""

import subprocess
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.pyramid import PyramidWriter
from stainseg_monai.io.slides.opening import open_slide, read_image, scene_names
from tests.io.slides import czi_file


@pytest.fixture
def bio_formats(other_software, tmp_path):
    def read(*paths):
        """For each file, the red channel of each level of each series."""
        jar, program = other_software / "bioformats/jars/bioformats_package.jar", Path(__file__).with_name("Dump.java")
        listed = subprocess.check_output(["java", "-cp", jar, program, tmp_path, *paths], text=True)
        files = defaultdict(lambda: defaultdict(list))
        for _, name, dtype, *shape in (line.split() for line in listed.splitlines() if line.startswith("plane ")):
            file, series, _ = name.split("-")
            files[file][series].append(np.fromfile(tmp_path / name, dtype).reshape(*map(int, shape)))
        return [list(series.values()) for series in files.values()]

    return read


def test_our_pyramids_open_as_one_image_with_all_levels(bio_formats, tissue, tmp_path):
    rgb, ids = np.tile(tissue[0], (1, 3, 1)), np.tile(tissue[1], (1, 3)).astype(np.uint32) * 100_000
    kinds = {"lossless": (rgb, False), "jpeg": (rgb, True), "labels": (ids, False)}
    paths, bounds = [tmp_path / f"{kind}.ome.tif" for kind in kinds], Box(0, 0, 2430, 523)
    for path, (pixels, lossy) in zip(paths, kinds.values(), strict=True):
        with closing(PyramidWriter(path, bounds, PixelSize(0.25, 0.25), pixels.ndim == 3, lossy)) as writer:
            writer.write(bounds, pixels)
            writer.finish()
    (lossless,), (jpeg,), (labels,) = bio_formats(*paths)
    for levels in (lossless, jpeg, labels):
        assert [level.shape for level in levels] == [(523, 2430), (131, 608), (33, 152)]
    assert np.array_equal(lossless[0], rgb[..., 0]) and np.abs(np.int16(jpeg[0]) - rgb[..., 0]).mean() < 3
    assert labels[0].dtype == np.int32 and np.array_equal(labels[0], ids)


def test_coordinates_for_qupath_point_at_the_same_pixels(bio_formats, tissue, tmp_path):
    rgb, exif = tissue[0][:200, :300], Image.Exif()
    exif[274] = 6
    paths = [czi_file(tmp_path / "a.czi", {(-700, 40): [rgb], (500, 900): [rgb[::-1, 50:]]}, fields=[(0, None)])]
    for name in ("a.jpg", "a.png", "a.tif"):
        Image.fromarray(rgb).save(tmp_path / name, exif=exif)
        paths.append(tmp_path / name)
    for tag in range(2, 9):
        paths.append(tmp_path / f"turned{tag}.tif")
        tifffile.imwrite(paths[-1], rgb, tile=(64, 64), extratags=[(274, "H", 1, tag)])
    pixels = np.random.default_rng(0).integers(200, size=(500, 2))
    for path, series in zip(paths, bio_formats(*paths), strict=True):
        assert len(series) == len(scene_names(path))
        for scene, (theirs,) in enumerate(series):
            with open_slide(path, scene) as slide:
                x, y = slide.to_qupath(pixels + 0.5).astype(int).T
                ours = slide.read(slide.bounds)[pixels[:, 1], pixels[:, 0], 0]
            assert np.abs(np.int16(theirs[y, x]) - ours).mean() < 1, path.name


def test_a_slide_converted_as_our_messages_advise_gives_its_scan_alone(other_software, real_data, tmp_path):
    source, jar = real_data / "formats/slides/CMU-1-Small-Region.svs", other_software / "bioformats/jars/*"
    bfconvert = ["java", "-cp", jar, "loci.formats.tools.ImageConverter", "-no-upgrade"]
    options = ["-noflat", "-bigtiff", "-compression", "JPEG"]
    subprocess.run([*bfconvert, *options, source, converted := tmp_path / "a.ome.tif"], check=True, capture_output=True)
    with tifffile.TiffFile(converted) as tiff, open_slide(converted) as slide:
        assert len(tiff.series) > 1 and scene_names(converted) == ["scene1"] and not slide.facts
        assert slide.recorded_size == pytest.approx((0.499, 0.499))
        assert np.abs(np.int16(slide.read(slide.bounds)) - read_image(source)).mean() < 5
