import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from stainseg_monai.cli import main
from stainseg_monai.io.slides.opening import open_slide, read_image
from stainseg_monai.stain.synthetic import synthetic_tissue

RED_LAB = np.array([[0.55, 0.7, 0.45], [0.1, 0.8, 0.6]])
TILE = synthetic_tissue(120, 150, glass=0.2, stains=RED_LAB)[0]


def save(path, rgb=TILE):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path)
    return path


def normalize(*words):
    return main(["normalize", *map(str, words)])


def files_in(folder):
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("[!.]*") if file.is_file())


def test_a_tree_keeps_its_names_and_formats_and_a_classical_method_needs_no_pixel_size(tmp_path):
    names = ["a.png", "deep/er/b.JPG", "deep/c.tif", "deep/d.webp", "e.bmp"]
    for name in names:
        save(tmp_path / "in" / name)
    for _ in range(2):  # the second time, the output folder is there among the inputs
        assert normalize(tmp_path / "in", "--output", tmp_path / "in/out", "--normalizer", "macenko") == 0
    assert files_in(tmp_path / "in/out") == sorted(names)
    for name in names:
        before, after = Image.open(tmp_path / "in" / name), Image.open(tmp_path / "in/out" / name)
        assert (after.format, after.size, getattr(after, "n_frames", 1)) == (before.format, before.size, 1)
        assert np.abs(np.int16(after) - np.int16(before)).mean() > 5


def test_guided_gives_the_pixels_of_a_run_and_works_where_nuclei_cannot_be_counted(tmp_path, analyzer, capsys):
    words = save(tmp_path / "tile.png"), "--output", tmp_path / "out"
    assert normalize(*words) == 1
    assert normalize(*words, "--mpp", 0.5) == 0
    assert np.abs(np.int16(read_image(tmp_path / "out/tile.png")) - analyzer(TILE, 0.5).normalized).max() <= 1
    coarse = synthetic_tissue(120, 150, 2.0, stains=RED_LAB)[0]
    assert normalize(save(tmp_path / "coarse.png", coarse), "--output", tmp_path / "out", "--mpp", 2) == 0
    assert np.abs(np.int16(read_image(tmp_path / "out/coarse.png")) - coarse).mean() > 5


def test_a_slide_becomes_a_pyramid_that_openslide_reads(tmp_path):
    rgb = np.tile(TILE, (6, 8, 1))
    description = "Aperio Image Library v1\n1200x720|MPP = 0.5"
    tifffile.imwrite(tmp_path / "slide.svs", rgb, tile=(256, 256), description=description, metadata=None)
    assert normalize(tmp_path / "slide.svs", "--output", tmp_path / "out", "--normalizer", "reinhard") == 0
    with openslide.OpenSlide(tmp_path / "out/slide.svs") as theirs, open_slide(tmp_path / "out/slide.svs") as ours:
        assert theirs.level_dimensions[:2] == ((1200, 720), (300, 180))
        assert ours.recorded_size == pytest.approx((0.5, 0.5))
        assert np.array_equal(np.array(theirs.read_region((0, 0), 0, (1200, 720)))[..., :3], ours.read(ours.bounds))


@pytest.mark.parametrize(("fit", "is_shared"), [("image", False), ("folder", True), ("slide", True)])
def test_tiles_that_share_a_fit_map_a_colour_alike(fit, is_shared, tmp_path):
    dark, other_lab = (244 * (TILE / 244) ** 1.6).clip(0, 255).astype(np.uint8), synthetic_tissue(120, 150)[0]
    for name, rgb in {"one/a.png": TILE.copy(), "one/b.png": dark, "two/c.png": other_lab}.items():
        rgb[0, 0] = 190, 120, 160
        save(tmp_path / name, rgb)
    (tmp_path / "tiles.csv").write_text("image,Slide\none/a.png,1\none/b.png,1\ntwo/c.png,2\n")
    assert normalize(tmp_path / "tiles.csv", "--output", tmp_path / "out", "--mpp", 0.5, "--fit", fit) == 0
    a, b, c = (tuple(read_image(tmp_path / "out" / name)[0, 0]) for name in ("one/a.png", "one/b.png", "two/c.png"))
    assert (a == b) == is_shared
    assert a != c


def test_inputs_and_others_files_are_never_replaced(tmp_path, capsys):
    tile, theirs = save(tmp_path / "in/tile.png"), save(tmp_path / "out/tile.png")
    twin, content = save(tmp_path / "other/tile.png"), tile.read_bytes()
    for words, message in [
        ((tile, "--output", tile.parent), "is an input"),
        ((tile, "--output", theirs.parent), "not written by stainseg"),
        ((tile, twin, "--output", tmp_path / "new"), "would both be written"),
        ((tile, "--output", tmp_path / "new", "--fit", "slide"), "--fit takes"),
    ]:
        assert normalize(*words, "--normalizer", "macenko") == 1
        assert message in capsys.readouterr().err
    assert tile.read_bytes() == theirs.read_bytes() == content
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("fit", ["image", "folder"])
def test_a_damaged_image_is_named_and_the_others_are_written(fit, tmp_path, caplog):
    save(tmp_path / "in/good.png")
    (tmp_path / "in/cut.png").write_bytes((tmp_path / "in/good.png").read_bytes()[:2000])
    assert normalize(tmp_path / "in", "--output", tmp_path / "out", "--normalizer", "vahadane", "--fit", fit) == 1
    assert "cut.png" in caplog.text
    assert files_in(tmp_path / "out") == ["good.png"]


def test_worker_processes_write_the_same_files_and_pass_over_a_damaged_one(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("stainseg_monai.workflows.normalizing._FILES_WORTH_SPAWNING", 16)
    for number in range(16):
        save(tmp_path / f"in/{number}.png", TILE[number:])
    (tmp_path / "in/cut.png").write_bytes((tmp_path / "in/0.png").read_bytes()[:2000])
    for workers in (1, 2):
        words = "--output", tmp_path / str(workers), "--normalizer", "macenko", "--workers", workers
        assert normalize(tmp_path / "in", *words) == 1
    assert len(names := files_in(tmp_path / "2")) == 16 and caplog.text.count("cut.png") == 2
    assert all((tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes() for name in names)
