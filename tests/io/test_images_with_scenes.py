"""Files that hold more than one image: photos, scenes, focal planes, channels and pyramid levels."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.opening import files_of_slide, is_slide_folder, open_slide, read_image, scene_names
from stainseg_monai.stain.synthetic import synthetic_tissue
from tests.io.slides import blurred, czi_file, ome_tiff

SCAN, OTHER = (synthetic_tissue(150, 230, seed=seed)[0] for seed in (3, 4))
LABEL = np.full((200, 260, 3), 17, np.uint8)  # larger than the scan, so that size alone cannot choose
SMALL_LABEL = LABEL[:75, :115]  # as large as a level of the scan's pyramid would be
TILED = {"tile": (64, 64)}
FOCAL_PLANES = np.stack([blurred(SCAN, 3), SCAN, blurred(SCAN, 0.8), blurred(SCAN, 2), blurred(SCAN, 4)])


def scenes_of(path):
    pixels = []
    for scene in range(len(scene_names(path))):
        with open_slide(path, scene) as slide:
            pixels.append(slide.read(slide.bounds))
            assert not any((slide.read_reduced(slide.bounds, factor) == 17).all() for factor in (2, 4))
    return pixels


def same(found, wanted):
    return len(found) == len(wanted) and all(map(np.array_equal, found, wanted))


def pages(path, *images):
    with tifffile.TiffWriter(path) as writer:
        for pixels, options in images:
            writer.write(pixels, photometric="rgb", metadata=None, **options)
    return path


@pytest.mark.parametrize(
    "images",
    [
        [("label", LABEL, 2.7), ("overview", SCAN[::4, ::4], 2), ("20x_BF_01", SCAN, 0.5)],
        [("a.vsi - macro image", LABEL, 0.5, TILED), ("a.vsi - 20x", SCAN, 0.5)],
        [("Slide Label", LABEL, None), ("macrophages", SCAN, None)],
        [("Image0", LABEL, None), ("Image1", SCAN, 0.5)],
        [("Image0", LABEL, 12, TILED), ("Image1", SCAN, 0.5)],
        [("Image0", LABEL, None), ("Image1", SCAN, None, TILED)],
        [("Image0", LABEL, 0.5), ("Image1", SCAN, 0.5, TILED)],
        [("Thumbnail", SMALL_LABEL, None), ("tumour overview", SCAN, 0.5)],
        [("a #1", SCAN, 0.5), ("a #2", SCAN[::2, ::2], 0.5), ("a #3", SCAN[::4, ::4], 1)],
    ],
)
def test_only_the_scan_of_an_ome_tiff_is_read(images, tmp_path):
    assert same(scenes_of(ome_tiff(tmp_path / "a.ome.tif", *images)), [SCAN])


@pytest.mark.parametrize(
    "images",
    [
        [(LABEL, {"description": "Label Image"}), (SCAN, {})],
        [(SMALL_LABEL, {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}), (SCAN, TILED)],
        [(SCAN, TILED), (SMALL_LABEL, {"description": "macro"})],
        [(LABEL[:150, :230], {"description": "label"}), (SCAN, {})],
        [(LABEL, {"description": "Aperio Image Library v12\nlabel 260x200"}), (SCAN, TILED)],
    ],
)
def test_only_the_scan_of_a_plain_tiff_is_read(images, tmp_path):
    assert same(scenes_of(pages(tmp_path / "a.tif", *images)), [SCAN])


def test_an_image_that_is_left_out_for_want_of_a_name_is_reported(tmp_path, caplog):
    with open_slide(ome_tiff(tmp_path / "a.ome.tif", ("x", LABEL, None), ("y", SCAN, 0.5))) as slide:
        assert slide.facts == {"images_left_out": 1}
    assert "a.ome.tif: left out 1" in caplog.text


def test_a_file_of_nothing_but_a_photo_is_refused(tmp_path):
    (tmp_path / "case 7.ndpi").touch()
    photos = [tmp_path / "case 7_Macro.jpg", tmp_path / "label.png"]
    for photo in photos:
        Image.fromarray(LABEL).save(photo)
    Image.fromarray(SCAN).save(tmp_path / "case 8_macro.png")
    for path in (*photos, ome_tiff(tmp_path / "a.ome.tif", ("label image", LABEL, 0.5))):
        with pytest.raises(StainsegError, match="only a slide's label"):
            open_slide(path)
    assert np.array_equal(read_image(tmp_path / "case 8_macro.png"), SCAN)


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("a.VSI", "TIFF", "Olympus VSI.*bfconvert"),
        ("a.mrxs", "JPEG", "folder .*a, which is missing"),
        ("a.isyntax", "JPEG", "iSyntax.*export"),
    ],
)
def test_a_slide_file_that_is_also_a_picture_of_its_label_is_refused(name, kind, message, tmp_path):
    Image.fromarray(LABEL).save(tmp_path / name, kind)
    with pytest.raises(StainsegError, match=f"{name}: .*{message}"):
        open_slide(tmp_path / name)


def test_a_scanners_tiff_that_openslide_cannot_stitch_is_refused_with_a_way_to_convert_it(tmp_path):
    def xmp(text):
        return {"extratags": [(700, "B", len(text), text.encode())]}

    joint = '<TileJointInfo Confidence="100" Direction="LEFT" Tile1="1" Tile2="2" OverlapX="0" OverlapY="0"/>'
    area = 'AOIScanned="1" NumRows="1" NumCols="2" Width="64" Height="64" Pos-X="0" Pos-Y="0"'
    stitching = (
        f"<EncodeInfo><SlideStitchInfo><ImageInfo {area}>{joint}</ImageInfo></SlideStitchInfo>"
        '<AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>'
    )
    pages(
        tmp_path / "a.bif",
        (
            LABEL,
            {"description": "Label_Image", **xmp('<Metadata><iScan Magnification="20" ScanRes="0.5"/></Metadata>')},
        ),
        (SCAN[:64, :128], {"description": "level=0 mag=20 quality=95", **TILED, **xmp(stitching)}),
    )
    pages(tmp_path / "a.scn", (LABEL, {"description": '<scn xmlns="urn:older"></scn>', **TILED}), (SCAN, TILED))
    for name, cause in (("a.bif", "DP 200"), ("a.scn", "OpenSlide does not know")):
        with pytest.raises(StainsegError, match=f"{name}: .*{cause}.*bfconvert"):
            open_slide(tmp_path / name)


def test_each_scene_has_its_own_pixels_and_pixel_size(tmp_path):
    half = OTHER[:75, :115]  # it has the size of a pyramid level, but other tissue
    path = ome_tiff(tmp_path / "a.ome.tif", ("label", LABEL, None), ("Doe 1", SCAN, 0.25), ("Doe 2", half, 0.5))
    assert scene_names(path) == ["scene1", "scene2"] and same(scenes_of(path), [SCAN, half])
    with open_slide(path, 1) as slide:
        assert (slide.recorded_size, slide.facts) == ((0.5, 0.5), {"scene": "scene2", "scenes": 2})
    with pytest.raises(StainsegError, match="has no scene 3"):
        open_slide(path, 2)


def test_pages_of_different_tissue_are_scenes(tmp_path):
    assert same(scenes_of(pages(tmp_path / "a.tif", (SCAN, {}), (OTHER, {}))), [SCAN, OTHER])


@pytest.mark.parametrize(
    ("arrange", "options"),
    [
        (np.asarray, {"ome": True, "metadata": {"axes": "ZYXS"}, "photometric": "rgb", **TILED}),
        (np.asarray, {"imagej": True, "metadata": {"axes": "ZYXS"}, "truncate": True}),
        (np.asarray, {"metadata": None, "photometric": "rgb"}),
        (np.asarray, {"volumetric": True, "photometric": "rgb", **TILED}),
        (lambda z: np.moveaxis(z, 3, 0), {"ome": True, "metadata": {"axes": "CZYX"}, "photometric": "minisblack"}),
        (lambda z: np.moveaxis(z, 3, 1).astype("u2") * 16, {"imagej": True, "metadata": {"axes": "ZCYX"}}),
    ],
)
def test_the_sharpest_focal_plane_is_read_and_named(arrange, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", arrange(FOCAL_PLANES), **options)
    with open_slide(tmp_path / "a.tif") as slide:
        assert np.array_equal(slide.read(slide.bounds), SCAN)
        assert slide.facts == {"focal_plane": 2, "focal_planes": 5}


def channels(path, order, described, axes="CYX"):
    planes = np.moveaxis(SCAN, 2, 0)[order]
    tifffile.imwrite(path, planes, ome=True, photometric="minisblack", metadata={"axes": axes, "Channel": described})
    return path


@pytest.mark.parametrize(
    ("order", "described"),
    [
        ([2, 1, 0], {"Name": ["Blue", "Green", "Red"]}),
        ([1, 2, 0, 0], {"Name": ["TL G", "TL B", "TL R", "alpha"]}),
        ([2, 0, 1], {"Color": [65535, -16776961, 16711935]}),
    ],
)
def test_channels_are_ordered_by_their_names_or_colours(order, described, tmp_path):
    assert np.array_equal(read_image(channels(tmp_path / "a.tif", order, described)), SCAN)


@pytest.mark.parametrize(
    ("described", "axes"), [({"Name": ["DAPI", "2", "3"]}, "CYX"), ({}, "ZYX"), ({}, "TYX")], ids=["DAPI", "z", "t"]
)
def test_three_planes_that_are_not_red_green_and_blue_are_refused(described, axes, tmp_path):
    with pytest.raises(StainsegError, match="fluorescence"):
        open_slide(channels(tmp_path / "a.tif", [0, 1, 2], described, axes))


def test_an_ome_tiff_with_a_file_for_each_channel_is_read_whole_or_not_at_all(tmp_path):
    paths = [tmp_path / f"c{c}.ome.tif" for c in range(3)]
    places = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="1"><UUID FileName="{path.name}">urn:uuid:{c}</UUID></TiffData>'
        for c, path in enumerate(paths)
    )
    sizes = 'DimensionOrder="XYCZT" Type="uint8" SizeX="230" SizeY="150" SizeC="3" SizeZ="1" SizeT="1"'
    for c, path in enumerate(paths):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels {sizes}>{places}</Pixels></Image></OME>'
        tifffile.imwrite(path, SCAN[..., c], description=xml, metadata=None)
    assert np.array_equal(read_image(paths[1]), SCAN) and files_of_slide(paths[1]) == paths
    paths[2].unlink()
    with pytest.raises(StainsegError, match="planes are missing"):
        read_image(paths[0])


def zarr_image(group, pixels, axes, name="", labels=()):
    scales = [{"x": 250, "y": 500}.get(axis, 1) for axis in axes]
    datasets = []
    for level, step in enumerate((1, 2)):
        group.create_array(str(level), data=pixels[tuple(slice(None, None, step if a in "yx" else 1) for a in axes)])
        datasets.append({"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scales}]})
    described = [{"name": axis, "unit": "nanometer"} if axis in "yx" else {"name": axis} for axis in axes]
    attributes = {
        "multiscales": [{"name": name, "axes": described, "datasets": datasets}],
        "omero": {"channels": [{"label": label} for label in labels]},
    }
    group.attrs.update({"ome": attributes} if group.metadata.zarr_format == 3 else attributes)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_gives_its_scenes_planes_channels_and_levels(zarr_format, tmp_path):
    root = pytest.importorskip("zarr").open_group(path := tmp_path / "a.ome.zarr", mode="w", zarr_format=zarr_format)
    zarr_image(root.create_group("0"), np.moveaxis(LABEL, 2, 0), "cyx", "label image")
    zarr_image(root.create_group("1"), np.moveaxis(FOCAL_PLANES, 3, 0)[None, ::-1], "tczyx", labels="BGR")
    zarr_image(root.create_group("2"), OTHER.astype("u2") * 16, "yxc")
    assert is_slide_folder(path) and not is_slide_folder(tmp_path)
    assert same(scenes_of(path), [SCAN, OTHER]) and same(scenes_of(path / "2"), [OTHER])
    with open_slide(path) as slide:
        assert (slide.recorded_size, slide.facts["focal_plane"]) == ((0.25, 0.5), 2)
        assert np.array_equal(slide.overview(), SCAN[::2, ::2])
    with pytest.raises(StainsegError, match="only a slide's label"):
        open_slide(path / "0")
    chunk = max(files_of_slide(path / "2"), key=lambda file: file.stat().st_size)
    chunk.write_bytes(chunk.read_bytes()[:100])
    with pytest.raises(StainsegError, match="truncated or damaged"):
        read_image(path / "2")


def test_each_czi_scene_counts_from_its_own_corner(tmp_path):
    pytest.importorskip("pylibCZIrw")
    path = czi_file(tmp_path / "a.czi", {(-300, 40): [blurred(SCAN, 2), SCAN], (500, 700): [OTHER, blurred(OTHER, 2)]})
    assert same(scenes_of(path), [SCAN, OTHER])
    with open_slide(path, 1) as slide:
        assert np.array_equal(slide.read(Box(80, 20, 120, 50)), OTHER[20:50, 80:120])
        assert slide.recorded_size == (0.5, 0.5)
        assert (slide.facts["scene_x"], slide.facts["scene_y"], slide.facts["focal_plane"]) == (800, 660, 1)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(StainsegError, match=r"a\.czi: .*truncated or damaged"):
        read_image(path)


def test_a_czi_is_read_zoomed_out_where_it_has_a_pyramid(tmp_path, monkeypatch):
    pytest.importorskip("pylibCZIrw")
    monkeypatch.setattr("stainseg_monai.io.slides.czi._has_pyramid", lambda reader: True)  # the writer makes none
    wide = np.tile(blurred(SCAN, 3), (1, 10, 1))
    with open_slide(czi_file(tmp_path / "a.czi", {(-33, 7): [wide]})) as slide:
        assert slide.downsamples == [1, 2, 4]
        assert np.abs(np.int16(slide.read_reduced(slide.bounds, 2)) - wide[::2, ::2]).mean() < 3


def test_pages_in_a_rare_colour_space_are_refused_rather_than_read_as_the_first(tmp_path):
    first, second = (Image.fromarray(pixels).convert("CMYK") for pixels in (SCAN, OTHER))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second])
    with pytest.raises(StainsegError, match="other than RGB"):
        open_slide(tmp_path / "a.tif")


def test_a_format_without_its_extra_names_the_extra(tmp_path, monkeypatch):
    pytest.importorskip("pylibCZIrw")
    czi_file(tmp_path / "a.czi", {(0, 0): [SCAN], (500, 0): [OTHER]})
    (tmp_path / ".zgroup").write_text("{}")
    monkeypatch.setattr("stainseg_monai.io.slides.opening.find_spec", lambda name: None)
    for path, extra in ((tmp_path / "a.czi", "czi"), (tmp_path, "zarr")):
        with pytest.raises(StainsegError, match=rf"pip install '\.\[{extra}\]'"):
            open_slide(path)
