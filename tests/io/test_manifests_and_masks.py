import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from stainseg_monai import StainsegError
from stainseg_monai.io.annotations.labels import read_labels
from stainseg_monai.io.listing import list_images, list_labelled
from stainseg_monai.io.manifest import cell_of, read_manifest
from stainseg_monai.io.sources import Source
from stainseg_monai.metrics.segmentation import segmentation_scores


@pytest.mark.parametrize(
    "text",
    [
        "image,mpp\nsub/a é.png,0.25\n",
        "\ufeffMPP;Image\r\n\r\n0,25;sub\\a é.png\r\n;\r\n",
        "My slides\n\n Slide \tmpp\nsub/a é.png\t0.25",
    ],
)
def test_manifests_as_people_save_them(text, tmp_path):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert read_manifest(tmp_path / "list.csv") == [Source(tmp_path / "sub/a é.png", mpp=0.25)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("name\na.png", "no column"), ("image,mpp\na.png,40x", "line 2: mpp"), ("image,mpp\na.png,0,25", "more cells")],
)
def test_a_bad_manifest_names_the_cause(text, cause, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(StainsegError, match=cause):
        read_manifest(tmp_path / "list.csv")


@pytest.mark.parametrize("mpp", ["um/px", "µm per pixel", "Microns/Pixel", "pixel_size_um"])
def test_headings_as_people_write_them(mpp, tmp_path):
    header = f"File name,{mpp},region file,Split,group,Patient ID,Scene,Site"
    (tmp_path / "list.csv").write_text(f"{header}\na.tif,0.25,r.xml,Testing,treated,007,2,Oslo", encoding="utf-8")
    (source,) = read_manifest(tmp_path / "list.csv")
    assert source == Source(
        tmp_path / "a.tif", mpp=0.25, region=tmp_path / "r.xml", split="test", patient="007", scene=1
    )
    assert source.columns == {"Split": "Testing", "group": "treated", "Patient ID": "007", "Site": "Oslo"}
    assert cell_of(source, "centre") == "Oslo"
    assert Source.from_item(source.as_item()).columns == source.columns


def test_a_heading_that_looks_like_a_setting_is_not_passed_over_in_silence(tmp_path, caplog):
    (tmp_path / "list.csv").write_text("image,resolution,tumour regions,age\na.tif,0.25,r.xml,50")
    read_manifest(tmp_path / "list.csv")
    assert [message.split(": ", 1)[1] for message in caplog.messages] == [
        "the column 'resolution' sets nothing; if it is the mpp, head it 'mpp'",
        "the column 'tumour regions' sets nothing; if it is the region, head it 'region'",
    ]


def test_subfolders_are_searched_or_named_but_results_and_a_slides_own_data_are_not(tmp_path, caplog):
    for name in (
        "P1/a.png",
        "P2/deep/b.png",
        "P2/c.mrxs",
        "P2/c_label.jpg",
        "P2/c/Data0000.jpg",
        "out/a/normalized.ome.tif",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "out/a/summary.json").write_text('{"source_id": ""}')
    (tmp_path / "P1/circle").symlink_to(tmp_path)
    assert [str(source.relative_path) for source in list_images(tmp_path)] == ["P1/a.png", "P2/c.mrxs", "P2/deep/b.png"]
    (tmp_path / "top.png").touch()
    assert [source.image.name for source in list_images(tmp_path)] == ["top.png"]
    assert "passing over the subfolders P1, P2;" in caplog.text


def test_every_command_refuses_an_mpp_that_one_image_needs_and_another_contradicts(tmp_path):
    pixels = np.full((8, 8, 3), (200, 100, 180), np.uint8)
    tifffile.imwrite(tmp_path / "slide.tif", pixels, resolution=(2e4, 2e4), resolutionunit=3)
    assert list_images(tmp_path, mpp=0.25)[0].mpp == 0.25
    Image.fromarray(pixels).save(tmp_path / "tile.jpg", dpi=(72, 72))
    assert len(list_images(tmp_path, mpp=0.5)) == 2
    with pytest.raises(StainsegError, match=r"use --default_mpp 0\.25"):
        list_images(tmp_path, mpp=0.25)


def test_labels_are_paired_from_their_own_folders_or_from_beside_the_images(tmp_path):
    for name in ("a/images/x.png", "a/labels/x.npy", "a/types/x.png", "b/y.png", "b/y_masks.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    a, b = tmp_path / "a", tmp_path / "b"
    assert list_labelled(a) == [Source(a / "images/x.png", a / "labels/x.npy", types=a / "types/x.png")]
    assert list_labelled(b) == [Source(b / "y.png", b / "y_masks.png")]


def test_instance_masks_in_every_format(tissue, tmp_path):
    rgb, labels = tissue
    Image.fromarray(labels.astype(np.uint16) * 7).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", labels.astype(np.float32))
    nibabel.save(nibabel.Nifti1Image(labels.T[..., None], np.eye(4)), tmp_path / "a.nii.gz")
    for file in tmp_path.iterdir():
        assert segmentation_scores(read_labels(file, rgb), labels)["aji"] == 1


@pytest.mark.parametrize("mode", ["1", "L", "RGB"])
@pytest.mark.parametrize("inverted", [False, True])
def test_binary_masks_of_either_polarity(mode, inverted, tissue, tmp_path):
    rgb, labels = tissue
    Image.fromarray((labels > 0) ^ inverted).convert(mode).save(tmp_path / "a.png")
    for image in (rgb, None):
        assert segmentation_scores(read_labels(tmp_path / "a.png", image), ndimage.label(labels)[0])["aji"] == 1


def test_a_label_of_another_size_is_refused(tissue, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tissue[1].T)
    with pytest.raises(StainsegError, match="523×810 but its image is 810×523"):
        read_labels(tmp_path / "a.tif", tissue[0])


def test_a_smoothed_binary_mask_is_not_taken_for_instances(tissue, tmp_path):
    Image.fromarray(ndimage.gaussian_filter((tissue[1] > 0) * np.uint8(255), 0.7)).save(tmp_path / "a.png")
    with pytest.raises(StainsegError, match="separate objects"):
        read_labels(tmp_path / "a.png", tissue[0])


def test_a_lone_pale_nucleus_does_not_flip_the_mask(tmp_path):
    mask = np.zeros((80, 90), np.uint8)
    mask[30:42, 30:42] = 1
    Image.fromarray(mask).save(tmp_path / "a.png")
    assert np.array_equal(read_labels(tmp_path / "a.png", np.dstack([150 + 30 * mask] * 3)), mask)


@given(
    st.text("äöüéèñçåøßµ– abcXYZ019", min_size=1, max_size=12).map(lambda name: f"a{name}.png"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_manifest_reads_alike_from_any_spreadsheet(tmp_path_factory, name, encoding, separator, newline):
    rows = [[f"sep={separator}"], ["Image Path", "Pixel size (um)", "ROI"], [name, '"0,25"', "NA"], ["", "", ""]]
    path = tmp_path_factory.getbasetemp() / "list.TXT"
    path.write_bytes(newline.join(map(separator.join, rows)).encode(encoding))
    assert read_manifest(path) == [Source(path.parent / name, mpp=0.25)]
