"""What the server of `stainseg view` answers, and what it refuses."""

import base64
import csv
import http.client
import io
import json
import shutil
import socket
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
import tifffile
from PIL import Image

from stainseg_monai.apps.viewer import outline_file
from stainseg_monai.apps.viewer.density import DensityMap
from stainseg_monai.apps.viewer.outline_file import OutlineFile
from stainseg_monai.cli import main
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.stain.synthetic import synthetic_tissue

CASE = "case 1 & é"
EVERYWHERE = "-9,-9,9999,9999"


def fetch(url, path, headers=None, **query):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", f"{path}?{urlencode(query)}", headers=headers or {})
    with connection.getresponse() as response:
        status, body = response.status, response.read()
    connection.close()
    return status, body


def get(url, route, **query):
    status, body = fetch(url, f"/viewer/{route}", **query)
    assert status == 200, body
    return json.loads(body) if body[:1] in b"[{" else np.asarray(Image.open(io.BytesIO(body)).convert("RGBA"), int)


def rows_of(folder):
    with (folder / "nuclei.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def rings_of(folder):
    features = json.loads((folder / "nuclei.geojson").read_bytes())["features"]
    return [feature["geometry"]["coordinates"][0] for feature in features]


def test_a_view_gets_the_outlines_and_values_of_the_nuclei_centred_in_it(serve, cohort):
    rows, rings = rows_of(cohort / CASE), rings_of(cohort / CASE)
    inside = [row for row in rows if 300 <= float(row["x_px"]) < 900 and 50 <= float(row["y_px"]) < 400]
    answer = get(serve(cohort), "outlines", slide=CASE, box="300,50,900,400", colour="area_um2")
    assert len(inside) > 100
    assert answer["ids"] == [int(row["id"]) for row in inside]
    assert answer["rings"] == [rings[number - 1] for number in answer["ids"]]
    assert answer["values"] == pytest.approx([float(row["area_um2"]) for row in inside])


def test_a_hidden_type_is_left_out_of_the_view(serve, cohort):
    url, rows = serve(cohort), rows_of(cohort / CASE)
    types = get(url, "slide", slide=CASE)["types"]
    hidden = max(range(len(types)), key=lambda code: types[code]["count"])
    everything, rest = (get(url, "outlines", slide=CASE, box=EVERYWHERE, hide=hide) for hide in ("", hidden))
    assert [types[code]["name"] for code in everything["types"]] == [row["type"] for row in rows]
    assert rest["ids"] == [int(row["id"]) for row in rows if row["type"] != types[hidden]["name"]]


@pytest.mark.parametrize("block_bytes", [97, 1000, 4096, 10**7])
def test_any_outline_is_found_wherever_the_blocks_fall(cohort, monkeypatch, block_bytes):
    monkeypatch.setattr(outline_file, "_BLOCK_BYTES", block_bytes)
    rings, file = rings_of(cohort / CASE), OutlineFile(cohort / CASE / "nuclei.geojson")
    ids = sorted({1, len(rings), *np.random.default_rng(block_bytes).integers(1, len(rings), 40).tolist()})
    assert [json.loads(ring) for ring in file.rings(ids)] == [rings[number - 1] for number in ids]


def test_density_is_in_nuclei_per_mm2_and_clear_where_there_are_none():
    x, y = np.mgrid[0:1200:24, 0:960:24].reshape(2, -1) + 12.0  # one in each 12×12 µm, in the left half
    answer = DensityMap(x, y, Box(0, 0, 2400, 960), PixelSize(0.5, 0.5)).by_density()
    opacity = np.asarray(Image.open(io.BytesIO(base64.b64decode(answer["picture"].partition(",")[2]))))[..., 3]
    assert answer["range"][1] == pytest.approx(1e6 / 12**2, rel=0.01)
    assert answer["size"] == [2400, 960]
    assert (opacity[:, :45] == 255).all() and (opacity[:, 60:] == 0).all()


def test_tiles_show_the_slides_pixels_at_each_downsample(serve, cohort):
    url, rgb = serve(cohort), tifffile.imread(cohort.parent / "slides" / f"{CASE}.tif")
    tile = get(url, "tile", slide=CASE, stain="original", factor=1, column=1, row=1)
    assert abs(tile[:188, :, :3] - rgb[512:, 512:1024]).mean() < 3
    whole = get(url, "tile", slide=CASE, stain="original", factor=4, column=0, row=0)
    assert abs(whole[:175, :275, :3] - rgb.reshape(175, 4, 275, 4, 3).mean(axis=(1, 3))).mean() < 4
    assert fetch(url, "/viewer/tile", slide=CASE, stain="original", factor=1, column=3, row=0)[0] == 404


def test_ink_is_mapped_where_it_lies(serve, cohort):
    opacity = get(serve(cohort), "left_out", slide=CASE)[..., 3]
    y, x = np.multiply(np.nonzero(opacity), 1100 / opacity.shape[1])
    assert (np.median(x), np.median(y)) == pytest.approx((875, 610), abs=25)


def test_a_result_without_nuclei_opens(serve, cohort):
    url = serve(cohort / "glass")
    assert get(url, "outlines", slide="glass", box=EVERYWHERE, colour="area_um2")["ids"] == []
    assert get(url, "density", slide="glass", colour="area_um2")["picture"]


def test_a_result_of_0_2_0_opens_whole(serve, old_result):
    url, rows = serve(old_result), rows_of(old_result / "tile")
    described = get(url, "slide", slide="tile")
    assert set(described["stains"]) == {"original", "normalized"}
    assert get(url, "outlines", slide="tile", box=EVERYWHERE)["rings"] == rings_of(old_result / "tile")
    assert get(url, "nucleus", slide="tile", id=3) == {name: float(text) for name, text in rows[2].items()}


@pytest.mark.parametrize("missing", ["nuclei.csv", "nuclei.geojson"])
def test_the_table_or_the_outlines_alone_place_the_nuclei(serve, cohort, tmp_path, missing):
    shutil.copytree(cohort / CASE, tmp_path / CASE, ignore=shutil.ignore_patterns(missing))
    whole, part = (get(serve(folder), "outlines", slide=CASE, box=EVERYWHERE) for folder in (cohort, tmp_path))
    assert (part["ids"], part["types"]) == (whole["ids"], whole["types"])
    assert ("rings" in part) == (missing == "nuclei.csv")


def test_a_table_that_a_spreadsheet_sorted_still_matches_the_outlines(serve, old_result):
    table = old_result / "tile" / "nuclei.csv"
    before = get(serve(old_result), "outlines", slide="tile", box=EVERYWHERE, colour="area_um2")
    header, *lines = table.read_text().splitlines()
    table.write_bytes("\r\n".join([header, *reversed(lines)]).encode("utf-8-sig"))
    assert get(serve(old_result), "outlines", slide="tile", box=EVERYWHERE, colour="area_um2") == before


def test_outlines_that_another_program_saved_again_are_refused_by_name(serve, old_result):
    file = old_result / "tile" / "nuclei.geojson"
    file.write_text(json.dumps(json.loads(file.read_bytes()), indent=2))
    status, body = fetch(serve(old_result), "/viewer/outlines", slide="tile", box=EVERYWHERE)
    assert status == 422 and b"nuclei.geojson: not as stainseg wrote it" in body


def test_a_moved_slide_is_reported_and_is_found_with_slides(serve, old_result, tmp_path):
    (archive := tmp_path / "archive" / "2026").mkdir(parents=True)
    (old_result / "tile.png").rename(archive / "tile.png")
    lost, found = (get(serve(old_result, slides), "slide", slide="tile") for slides in (None, archive.parent))
    assert list(lost["stains"]) == ["normalized"] and "tile.png, has moved" in lost["notices"][0]
    assert "original" in found["stains"] and not found["notices"]


def test_another_slide_of_the_same_name_and_size_is_not_shown(serve, old_result):
    Image.fromarray(synthetic_tissue(96, 128, seed=3)[0]).save(old_result / "tile.png")
    assert list(get(serve(old_result), "slide", slide="tile")["stains"]) == ["normalized"]


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://example.org"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "example.org"}],
)
def test_other_origins_are_refused(serve, old_result, headers):
    url = serve(old_result)
    assert fetch(url, "/viewer/slides", headers)[0] == 403
    assert fetch(url, "/viewer/slides", {"Origin": url.rstrip("/"), "Sec-Fetch-Site": "same-origin"})[0] == 200


def test_nothing_but_the_results_is_served(serve, old_result):
    outside = shutil.copytree(old_result / "tile", old_result.parent / "private")
    (old_result / "tile" / "normalized.ome.tif").unlink()
    (old_result / "tile" / "normalized.ome.tif").symlink_to(outside / "normalized.ome.tif")
    url, corner = serve(old_result), {"factor": 1, "column": 0, "row": 0}
    for name in ("../private", str(outside), "..", ""):
        assert fetch(url, "/viewer/slide", slide=name)[0] == 404
    for path in ("/static/../server.py", "/static/%2e%2e/server.py", "/tile.png", "/tile/summary.json"):
        assert fetch(url, path)[0] == 404
    for stain in ("normalized", "label", "macro"):
        assert fetch(url, "/viewer/tile", slide="tile", stain=stain, **corner)[0] == 404


def test_no_tile_shows_a_slides_label_photo(serve, tmp_path):
    scan, label = synthetic_tissue(300, 600)[0], np.full((75, 150, 3), (0, 255, 0), np.uint8)
    with tifffile.TiffWriter(tmp_path / "case.svs") as tiff:
        tiff.write(scan, tile=(256, 256), description="Aperio Image Library\n600x300|MPP = 0.5", metadata=None)
        tiff.write(scan[::4, ::4], description="Aperio Image Library\n600x300 -> 150x75", metadata=None)
        tiff.write(label, description="Aperio Image Library\nlabel 150x75", subfiletype=1, metadata=None)
    assert main(["run", str(tmp_path / "case.svs"), f"--output={tmp_path / 'out'}", "--outputs=summary"]) == 0
    url, corner = serve(tmp_path / "out"), {"slide": "case", "stain": "original", "column": 0, "row": 0}
    assert get(url, "slide", slide="case")["stains"]["original"]["factors"] == [1, 2]
    assert all(get(url, "tile", factor=factor, **corner)[..., 0].min() > 20 for factor in (1, 2))
    assert fetch(url, "/viewer/tile", factor=4, **corner)[0] == 404  # the label's own scale


def test_the_command_names_what_is_wrong(old_result, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "holds no results": [str(tmp_path)],
            "not a folder": [str(tmp_path / "absent")],
            "name one folder": [],
            "give another --port": [str(old_result), f"--port={taken.getsockname()[1]}"],
        }
        for message, words in mistakes.items():
            assert main(["view", *words]) == 1
            assert message in capsys.readouterr().err
