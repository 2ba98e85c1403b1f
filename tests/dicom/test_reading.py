import json
import shutil
import subprocess
import sys
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import CTImageStorage, generate_uid

from stainseg_monai import StainsegError
from stainseg_monai.cli import main
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.slides.dicom import DicomSlide
from stainseg_monai.io.slides.opening import open_slide, read_image
from stainseg_monai.io.slides.vendor import VendorSlide
from tests.dicom.slides import PROFILE, SECRETS, cut, header, optical_path, placed, save, write_series
from tests.io.slides import blurred

NOISE = np.random.default_rng(0).integers(256, size=(150, 210, 3), dtype=np.uint8)
TILES = cut(NOISE, 64)


def level(mpp=0.25, encoding="plain"):
    return header(NOISE.shape, mpp, 64, "2.25.7", encoding)


def refusal(path):
    with pytest.raises(StainsegError) as caught:
        read_image(path)
    assert str(path) in str(caught.value)
    assert not any(secret in str(caught.value) for secret in SECRETS)
    return str(caught.value)


@settings(max_examples=15)
@given(st.sampled_from(["plain", "implicit", "jpeg2000"]), st.sampled_from([50, 64, 256]), st.data())
def test_any_box_has_the_stored_pixels(tmp_path_factory, encoding, tile, data):
    left, top = data.draw(st.integers(0, 209)), data.draw(st.integers(0, 149))
    box = Box(left, top, data.draw(st.integers(left + 1, 210)), data.draw(st.integers(top + 1, 150)))
    with open_slide(write_series(tmp_path_factory.mktemp("series"), NOISE, (0.25, 0.3), tile, encoding)) as slide:
        assert np.array_equal(slide.read(box), NOISE[box.within(slide.bounds)])
        assert np.array_equal(slide.overview(), NOISE[::4, ::4])
        assert (slide.pixel_size(), slide.icc_profile) == ((0.25, 0.3), PROFILE)


@pytest.mark.parametrize("offsets", ["basic", "fragmented", "extended", "none"])
def test_jpeg_is_read_as_openslide_reads_it_and_refused_once_truncated(tmp_path, tissue, offsets):
    frames = list(cut(tissue[0], 256, "jpeg").values())
    path = save(tmp_path / "a.dcm", header(tissue[0].shape, 0.25, 256, "2.25.7", "jpeg"), frames, offsets)
    with VendorSlide(path) as other:
        assert np.array_equal(read_image(path), other.read(other.bounds))
    for lost in (40, 30_000):
        path.write_bytes(path.read_bytes()[:-lost])
        assert "damaged or incomplete" in refusal(path)


def test_any_file_or_the_folder_opens_the_finest_level_whatever_the_names(tmp_path):
    write_series(tmp_path, NOISE)
    (tmp_path / "base.dcm").rename(tmp_path / "IM [1]*")
    shutil.copy(tmp_path / "IM [1]*", tmp_path / "copy.dcm")
    for source in (tmp_path, *tmp_path.iterdir()):
        assert np.array_equal(read_image(source), NOISE)


def test_each_series_is_listed_once(tmp_path, tile_file):
    write_series(tmp_path, NOISE)
    for file in write_series(tmp_path / "other", NOISE[:99]).parent.iterdir():
        file.rename(tmp_path / f"{file.stem}-without-suffix")
    shutil.copy(tmp_path / "label.dcm", tmp_path / "DICOMDIR")
    expected = ["base-without-suffix", "base.dcm", "tile.png"]
    assert sorted(entry.image.name for entry in list_images(tmp_path)) == expected
    assert [entry.image.name for entry in list_images(sorted(tmp_path.glob("*.dcm")))] == ["base.dcm"]
    assert read_image(tmp_path / "label-without-suffix").shape == (99, 210, 3)
    assert "name a file" in refusal(tmp_path)


def test_tiles_spread_over_files_are_joined_and_absent_ones_are_glass(tmp_path):
    corners = [*TILES][:0:-1]
    for name, some in (("a", corners[:4]), ("b", corners[4:])):
        path = save(tmp_path / name, level(), [TILES[corner] for corner in some], **placed(some))
    expected = NOISE.copy()
    expected[:64, :64] = 255
    assert np.array_equal(read_image(path), expected)


@pytest.mark.parametrize("states_total", [True, False])
def test_a_concatenation_is_read_whole_or_not_at_all(tmp_path, states_total):
    frames = list(TILES.values())
    shared = {"ConcatenationUID": "2.25.8", "SOPInstanceUIDOfConcatenationSource": "2.25.9"}
    shared |= {"InConcatenationTotalNumber": 3} if states_total else {}
    for number in range(3):
        place = {"InConcatenationNumber": number + 1, "ConcatenationFrameOffsetNumber": 4 * number}
        save(tmp_path / f"{number}.dcm", level(), frames[4 * number :][:4], **shared, **place)
    assert np.array_equal(read_image(tmp_path / "1.dcm"), NOISE)
    (tmp_path / "2.dcm").unlink()
    assert "a file is missing" in refusal(tmp_path / "1.dcm")


@pytest.mark.parametrize("layout", ["sparse files", "full files", "full files that overstate", "one file"])
def test_of_several_focal_planes_the_sharpest_is_read(layout, tmp_path):
    planes = [list(cut(pixels, 64).values()) for pixels in (blurred(NOISE, 3), blurred(NOISE, 1), NOISE)]
    stated = {"TotalPixelMatrixFocalPlanes": 1 if layout == "full files" else 3}
    for z, frames in enumerate([list(chain(*planes))] if layout == "one file" else planes):
        stored = level()
        stored.TotalPixelMatrixOriginSequence[0].ZOffsetInSlideCoordinateSystem = z
        stored.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = "0.001"
        path = save(tmp_path / f"{z}.dcm", stored, frames, **placed(TILES, z) if layout == "sparse files" else stated)
    with open_slide(path) as slide:
        assert np.array_equal(slide.read(slide.bounds), NOISE)
        assert slide.facts == {"focal_plane": 3, "focal_planes": 3}
    if layout == "full files that overstate":
        path.unlink()
        assert "a focal plane is missing" in refusal(tmp_path / "0.dcm")


def test_a_series_without_its_finest_level_is_refused_as_too_coarse(tmp_path, tissue, capsys):
    write_series(tmp_path / "in", tissue[0], 0.5).unlink()
    assert main(["run", str(tmp_path / "in"), "--output", str(tmp_path / "out")]) != 0
    assert "too coarse" in capsys.readouterr().err and not list(tmp_path.glob("out/*/summary.json"))


@pytest.mark.parametrize("encoding", ["jpeg", "jpeg2000"])
def test_a_tile_that_ends_in_zeros_is_refused(encoding, tmp_path):
    frames = list(cut(NOISE, 64, encoding).values())
    frames[5] = frames[5][: len(frames[5]) // 2].ljust(len(frames[5]), b"\0")
    assert "a tile stops before its end" in refusal(save(tmp_path / "a.dcm", level(encoding=encoding), frames))


def test_the_library_leaves_the_settings_of_pydicom_and_pillow_alone(tmp_path):
    script = """
import logging, sys, warnings, pydicom, PIL.Image
limit = PIL.Image.MAX_IMAGE_PIXELS
from stainseg_monai import Analyzer
from stainseg_monai.io.slides.opening import read_image
read_image(sys.argv[1])
assert logging.getLogger("pydicom").propagate and PIL.Image.MAX_IMAGE_PIXELS == limit
pydicom.Dataset().StudyDate = "yesterday"
"""
    done = subprocess.run([sys.executable, "-c", script, write_series(tmp_path, NOISE)], capture_output=True, text=True)
    assert done.returncode == 0 and "Invalid value for VR DA" in done.stderr


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"SOPClassUID": CTImageStorage}, "not a whole slide, but CT Image"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]}, "only a label"),
        ({"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}, "not brightfield"),
        ({"OpticalPathSequence": [optical_path("111743")]}, "not brightfield"),
        ({"PhotometricInterpretation": "YBR_FULL"}, "form that is not read"),
        ({"PlanarConfiguration": 1}, "form that is not read"),
        ({"TotalPixelMatrixRows": 400}, "damaged or incomplete"),
        (placed([(x + 3, y) for x, y in TILES]), "not on one grid"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(tmp_path, changes, cause):
    assert cause in refusal(save(tmp_path / "a.dcm", level(), list(TILES.values()), **changes))


def test_a_series_of_several_regions_or_slides_is_refused_and_not_half_read(tmp_path):
    path, other = save(tmp_path / "a.dcm", level(), list(TILES.values())), level()
    other.TotalPixelMatrixOriginSequence[0].XOffsetInSlideCoordinateSystem = 5
    save(tmp_path / "b.dcm", other, list(TILES.values()))
    assert "several scanned regions" in refusal(path)
    save(tmp_path / "b.dcm", level(), list(TILES.values()), TotalPixelMatrixColumns=200)
    assert "several scanned regions" in refusal(path)
    save(tmp_path / "b.dcm", level(mpp=1), list(TILES.values()), ContainerIdentifier="another")
    assert "several slides" in refusal(path)


@pytest.mark.parametrize(("kept", "cause"), [(150, "header is damaged"), (-10, "truncated")])
def test_a_cut_off_file_is_refused(tmp_path, kept, cause):
    path = save(tmp_path / "a.dcm", level(), list(TILES.values()))
    path.write_bytes(path.read_bytes()[:kept])
    assert cause in refusal(path)


def test_the_samples_read_as_they_do_without_the_extra(real_data):
    for path in sorted((real_data / "formats" / "slides").glob("*.dcm")):
        with open_slide(path) as slide, VendorSlide(path) as other:
            assert isinstance(slide, DicomSlide)
            assert np.array_equal(slide.read(slide.bounds), other.read(other.bounds))
            assert np.allclose(slide.recorded_size, other.recorded_size)


def test_the_command_analyses_a_series_once_and_goes_on_past_one_that_is_too_coarse(tmp_path, tissue, analyzer, caplog):
    write_series(tmp_path / "in", tissue[0])
    save(tmp_path / "in" / "overview.dcm", level(mpp=29), list(TILES.values()), SeriesInstanceUID=generate_uid())
    assert main(["run", str(tmp_path / "in"), "--output", str(tmp_path / "out")]) == 1
    assert "overview.dcm: the recorded pixel size, 29" in caplog.text
    (folder,) = (tmp_path / "out").glob("*/")
    assert json.loads((folder / "summary.json").read_text())["nuclei"] == analyzer(tissue[0], 0.25).count
    assert not any(secret.encode() in file.read_bytes() for file in folder.iterdir() for secret in SECRETS)


def test_without_the_extra_a_series_is_still_read_once(tmp_path, tissue):
    write_series(tmp_path / "in", tissue[0])
    script = """
import sys
sys.modules.update(pydicom=None, highdicom=None, wsidicom=None)
from stainseg_monai.cli import main
sys.exit(10 * main(sys.argv[1:]) + main([*sys.argv[1:], "--outputs", "dicom"]))
"""
    words = ["run", tmp_path / "in", "--output", tmp_path / "out", "--outputs", "table"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 1 and "pip install '.[dicom]'" in done.stderr
    assert [file.parent.name for file in tmp_path.glob("out/*/nuclei.csv")] == ["base"]
