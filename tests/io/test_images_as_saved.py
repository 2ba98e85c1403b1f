"""However a picture was saved, it gives the clean one's nuclei and colours, or a message that names the cause."""

import json
import struct
import zlib

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms

from stainseg_monai import Analyzer, StainsegError
from stainseg_monai.analysis.outputs.writing import analyse_file
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.annotations.reading import MAX_ANNOTATION_BYTES, read_annotations
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.slides.opening import open_slide, read_image
from stainseg_monai.metrics.segmentation import segmentation_scores
from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.io.slides import blurred, leica_slide

WIDE_GAMUT = imagecodecs.cms_profile("adobergb")


@pytest.fixture(scope="module")
def clean():
    return synthetic_tissue(150, 230, seed=3, glass=0.2)[0]


def widened(rgb):
    return imagecodecs.cms_transform(
        rgb, imagecodecs.cms_profile("srgb"), WIDE_GAMUT, colorspace="rgb", outcolorspace="rgb"
    )


def turned(orientation, kind):
    def save(path, rgb):
        undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}[orientation]
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(rgb).transpose(undo).save(path, kind, exif=exif, lossless=True)

    return save


def tiff(convert=lambda rgb: rgb, **options):
    return lambda path, rgb: tifffile.imwrite(path, convert(rgb), photometric="rgb", **options)


def picture(kind, convert=lambda image: image, **options):
    return lambda path, rgb: convert(Image.fromarray(rgb)).save(path, kind, **options)


def png16(scale):
    return lambda path, rgb: path.write_bytes(imagecodecs.png_encode(rgb.astype(np.uint16) * scale))


# How it is saved, and the mean error in grey levels that this costs.
FORMS = {
    "alpha": (picture("PNG", lambda image: image.convert("RGBA")), 0),
    "16-bit png": (png16(257), 0),
    "12 bits in a 16-bit png": (png16(16), 0),
    "16-bit tiff": (tiff(lambda rgb: rgb.astype(np.uint16) * 257), 0),
    "12 bits in a 16-bit tiff": (tiff(lambda rgb: rgb.astype(np.uint16) * 16, tile=(64, 64)), 0),
    "8 bits in a 16-bit tiff": (tiff(lambda rgb: rgb.astype(np.uint16)), 0),
    "planar": (tiff(lambda rgb: np.moveaxis(rgb, 2, 0), planarconfig="separate", rowsperstrip=7), 0),
    "big-endian": (tiff(lambda rgb: rgb.astype(np.uint16) * 257, byteorder=">", compression="lzw"), 0),
    "palette png": (picture("PNG", lambda image: image.quantize()), 1.5),
    "palette tiff": (picture("TIFF", lambda image: image.quantize()), 1.5),
    "cmyk tiff": (picture("TIFF", lambda image: image.convert("CMYK")), 0),
    "cmyk jpeg": (picture("JPEG", lambda image: image.convert("CMYK"), quality=98), 1.5),
    "jpeg 2000": (picture("JPEG2000"), 0),
    "icc png": (picture("PNG", lambda image: Image.fromarray(widened(np.array(image))), icc_profile=WIDE_GAMUT), 1),
    "icc tiff": (tiff(widened, iccprofile=WIDE_GAMUT, tile=(64, 64)), 1),
    "srgb profile": (picture("PNG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()), 0),
    "damaged profile": (picture("PNG", icc_profile=WIDE_GAMUT[:40]), 0),
    **{f"exif {number} in {kind}": (turned(number, kind), 0) for number in (2, 6, 7) for kind in ("PNG", "TIFF")},
    "exif 8 in WEBP": (turned(8, "WEBP"), 0),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_nuclei_and_colours(form, clean, analyzer, tmp_path):
    save, error = FORMS[form]
    save(path := tmp_path / "Misleading Suffix é.JPG", clean)
    folder, expected = analyse_file(analyzer, path, tmp_path, 0.5, "labels,normalized"), analyzer(clean, 0.5)
    assert np.abs(np.int16(read_image(path)) - clean).mean() <= error
    assert np.abs(np.int16(read_image(folder / "normalized.ome.tif")) - expected.normalized).mean() <= 3 * error
    assert segmentation_scores(tifffile.imread(folder / "labels.ome.tif"), expected.labels)["pq"] >= 1 - 0.05 * error


def test_one_icc_policy_serves_the_reference_too_and_is_recorded(clean, tmp_path):
    FORMS["icc tiff"][0](path := tmp_path / "wide.tif", clean)
    assert np.abs(np.int16(tifffile.imread(path)) - clean).mean() > 4
    assert np.abs(np.int16(Analyzer(reference=path)(clean, 0.5).normalized) - clean).mean() < 1.5
    folder = analyse_file(Analyzer(), path, tmp_path, 0.5)
    assert json.loads((folder / "summary.json").read_text())["icc"] == "converted to sRGB by the file's profile"
    with open_slide(folder / "normalized.ome.tif") as output:
        assert output.colour_policy == "sRGB profile"


def test_non_square_pixels_give_the_same_nuclei_in_microns(analyzer, tissue, tmp_path):
    squeezed = np.array(Image.fromarray(tissue[0]).resize((405, 523), Image.Resampling.BOX))
    tifffile.imwrite(tmp_path / "a.tif", squeezed, resolution=(2e4, 4e4), resolutionunit="CENTIMETER")
    table = np.genfromtxt(
        analyse_file(analyzer, tmp_path / "a.tif", tmp_path) / "nuclei.csv", delimiter=",", names=True
    )
    expected = analyzer(tissue[0], 0.25).table
    assert len(table) == pytest.approx(len(expected["id"]), abs=2)
    for column in ("area_um2", "major_axis_um"):
        assert np.median(table[column]) == pytest.approx(np.median(expected[column]), rel=0.05)


@pytest.mark.parametrize("factors", [(4, 16, 32), (3, 7)])
def test_pyramid_factors_change_no_nucleus(factors, analyzer, tmp_path):
    rgb = np.full((2100, 2100, 3), 244, np.uint8)
    rgb[1700:, 200:600] = synthetic_tissue(400, 400, 0.25)[0]
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for factor in (1, *factors):
            writer.write(rgb[::factor, ::factor], tile=(256, 256), subfiletype=int(factor > 1))
    folder = analyse_file(analyzer, tmp_path / "a.tif", tmp_path, 0.25, "labels")
    assert np.array_equal(tifffile.imread(folder / "labels.ome.tif"), analyzer(rgb, 0.25).labels)
    assert not json.loads((folder / "summary.json").read_text())["notes"]


def test_scan_bounds_are_recorded_and_qupath_gets_its_own_origin(analyzer, clean, tmp_path):
    path = leica_slide(tmp_path / "a.scn", clean, left=320, top=160)
    assert openslide.OpenSlide(path).properties["openslide.bounds-x"] == "320"
    folder = analyse_file(analyzer, path, tmp_path, outputs="geojson,labels")
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["scanned_area"] == {"x": 320, "y": 160, "width": 230, "height": 150}
    assert summary["nuclei"] == pytest.approx(analyzer(clean, 0.5).count, abs=3)
    assert tifffile.imread(folder / "labels.ome.tif").shape == (summary["height"], summary["width"]) == (500, 800)
    canvas, cropped = (
        read_annotations(folder / name).geometries for name in ("nuclei.geojson", "nuclei.qupath.geojson")
    )
    assert np.allclose([s.bounds for s in canvas], np.add([s.bounds for s in cropped], (320, 160) * 2))


def test_qupath_gets_the_outlines_of_a_turned_picture_as_it_is_stored(analyzer, clean, tmp_path):
    turned(6, "PNG")(path := tmp_path / "a.png", clean)
    folder = analyse_file(analyzer, path, tmp_path, 0.5, "geojson")
    upright, stored = (
        np.array([shape.centroid.coords[0] for shape in read_annotations(folder / name).geometries])
        for name in ("nuclei.geojson", "nuclei.qupath.geojson")
    )
    assert len(upright) > 10 and np.allclose(stored, np.column_stack([upright[:, 1], 230 - upright[:, 0]]))


def fluorescence(rgb):
    glow = 255 - rgb[..., 0]
    return np.dstack([glow // 9, glow // 5, np.where(glow > 90, glow, glow // 4)])


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (picture("PNG", lambda image: image.convert("L")), "greyscale"),
        (picture("JPEG", lambda image: image.convert("L").convert("RGB")), "greyscale"),
        (picture("PNG", lambda image: image.convert("L").convert("P")), "greyscale"),
        (tiff(fluorescence), "fluorescence"),
        (tiff(lambda rgb: fluorescence(rgb) // 6), "weak fluorescence"),
        (tiff(lambda rgb: np.dstack([blurred(rgb[..., 1], sigma) for sigma in (0.1, 1, 2)])), "greyscale"),
        (lambda path, rgb: tifffile.imwrite(path, np.zeros((4, 9, 9), "u2"), photometric="minisblack"), "fluorescence"),
        (lambda path, rgb: path.write_bytes(imagecodecs.jpeg8_encode(rgb)[:3000]), "truncated"),
        (lambda path, rgb: path.write_bytes(imagecodecs.png_encode(rgb)[:3000]), "truncated"),
        (lambda path, rgb: path.touch(), "empty"),
    ],
)
def test_what_cannot_be_analysed_is_refused_with_its_cause(save, cause, clean, analyzer, tmp_path):
    save(path := tmp_path / "odd.tif", clean)
    with pytest.raises(StainsegError, match=f"odd.tif: .*{cause}"):
        analyse_file(analyzer, path, tmp_path, 0.5)
    assert list(tmp_path.iterdir()) == [path]


def test_a_tile_of_nothing_but_black_ink_is_no_fluorescence(analyzer):
    ink = np.random.default_rng(0).normal((30, 22, 27), 2.5, (128, 128, 3)).astype(np.uint8)
    assert analyzer(ink, 0.5).count == 0


def test_black_padding_is_neither_fluorescence_nor_tissue(analyzer, clean):
    padded, alone = analyzer(np.pad(clean, [(0, 300), (0, 300), (0, 0)]), 0.5), analyzer(clean, 0.5)
    assert padded.count == pytest.approx(alone.count, abs=3)
    assert padded.tissue_mm2 == pytest.approx(alone.tissue_mm2, rel=0.1)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [20_001, 200_000])
@pytest.mark.parametrize("read", [open_slide, read_labels])
def test_a_picture_past_the_limit_is_refused_by_its_header_alone(side, read, tmp_path):
    png = bytearray(imagecodecs.png_encode(np.zeros((1, 1, 3), np.uint8)))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    with pytest.raises(StainsegError, match="limit of 400 megapixels"):
        read(tmp_path / "huge.png")


def test_annotations_past_the_limit_are_refused_unread(tmp_path):
    with (tmp_path / "huge.geojson").open("wb") as file:
        file.truncate(MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(StainsegError, match="limit of 500 MB"):
        read_annotations(tmp_path / "huge.geojson")


def test_a_folder_yields_its_images_by_name_or_content_and_mentions_only_visible_strays(clean, tmp_path, caplog):
    for name in ("0012", "A.PNG", "scan.dat", "._A.PNG", "~$A.png"):
        Image.fromarray(clean).save(tmp_path / name, "PNG")
    for name in ("Thumbs.db", "desktop.ini", ".DS_Store", "notes.docx"):
        (tmp_path / name).write_text("stray")
    with caplog.at_level("INFO", "stainseg_monai"):
        assert [entry.image.name for entry in list_images(tmp_path)] == ["0012", "A.PNG", "scan.dat"]
    assert caplog.text.strip().endswith("no image: notes.docx")
