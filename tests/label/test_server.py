"""The real MONAI Label server, sent QuPath's requests."""

import io
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from benchmarks.label_client import (
    Refused,
    as_set,
    centred_in,
    png,
    read_outlines,
    region_request,
    running_server,
    submitted_xml,
)
from stainseg_monai.cli import main
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.geometry import Box
from stainseg_monai.nuclei.types import class_colours

pytest.importorskip("monailabel", reason="MONAI Label has its own environment; run make test-label")
psutil = pytest.importorskip("psutil")

CASE, CASE_IN_URL = "case 1.é", "case+1.%C3%A9"
CLASSES = class_colours(Bundle.shipped("fast").spec.types)
ACROSS_A_SEAM = Box(800, 130, 1250, 420)
# Runs in the server and in each process that it starts.
NETWORK_WATCH = """
import os, sys
def note(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, file=log, flush=True)
log = open(os.path.join(os.path.dirname(__file__), f"{os.getpid()}.calls"), "w")
sys.addaudithook(note)
"""


def nuclei_of_cli(image, output, *options):
    assert main(["run", str(image), "--output", str(output), "--outputs", "geojson", *options]) == 0
    features = json.loads(next(output.glob("*/nuclei.geojson")).read_bytes())["features"]
    return [np.array(feature["geometry"]["coordinates"][0][:-1]) for feature in features]


def refusal(call, *arguments, **options):
    with pytest.raises(Refused) as caught:
        call(*arguments, **options)
    return str(caught.value)


def wait_until(condition):
    deadline = time.monotonic() + 250
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return outcome


def finished_round(qupath):
    wait_until(lambda: json.loads(qupath.send("GET", "/train/"))["status"] not in ("SUBMITTED", "RUNNING"))
    task = json.loads(qupath.send("GET", "/train/"))
    assert task["status"] == "DONE", task["details"]
    return qupath.info()["train_stats"]["stainseg_fast"]


@pytest.fixture(scope="module")
def studies(new_studies):
    return new_studies()


@pytest.fixture(scope="module")
def cli_nuclei(studies, tmp_path_factory):
    return nuclei_of_cli(studies / f"{CASE}.tif", tmp_path_factory.mktemp("cli"))


@pytest.fixture(scope="module")
def server(studies, tmp_path_factory):
    """Nothing is submitted to this one."""
    folder = tmp_path_factory.mktemp("server")
    own, wrong = (shutil.copytree(Bundle.find("student").root, folder / name) for name in ("our H&E", "wrong"))
    shutil.copy(Bundle.find("fast").weights, wrong / "models")
    with running_server(studies, folder / "log", f"--models={own},{wrong}") as started:
        yield started


@pytest.fixture
def qupath(server):
    return server[0]


def test_info_lists_what_qupath_needs(qupath):
    info = qupath.info()
    assert {"our_H_E", "stainseg_fast", "stainseg_fast_research", "stainseg_teacher"} < set(info["models"])
    assert info["models"]["stainseg_fast"]["labels"] == {name: n for n, name in enumerate(CLASSES, start=1)}
    assert list(info["strategies"]) == ["random", "style", "uncertainty"]
    assert None not in info["trainers"]["stainseg_fast"]["config"].values()  # QuPath's dialog fails on a null
    assert [qupath.has_image(name) for name in (CASE, "tile", "other")] == [True, True, False]


def test_a_slides_nuclei_are_the_clis(qupath, cli_nuclei):
    assert len(cli_nuclei) > 500
    assert as_set(read_outlines(qupath.annotate(CASE))) == as_set(cli_nuclei)
    xml = qupath.annotate(CASE, ACROSS_A_SEAM)
    assert as_set(read_outlines(xml)) == as_set(centred_in(ACROSS_A_SEAM, cli_nuclei))
    drawn = {(a.get("Name"), a.get("Color")) for a in ElementTree.fromstring(xml).iter("Annotation")}
    assert drawn <= set(CLASSES.items())
    assert read_outlines(qupath.annotate(CASE, Box(1400, 0, 1800, 300))) == []


def test_an_uploaded_patch_and_a_tile_give_the_clis_nuclei(qupath, studies, tissue, tmp_path):
    expected = as_set(nuclei_of_cli(studies / "tile.png", tmp_path, "--mpp", "0.25"))
    assert as_set(read_outlines(qupath.annotate_patch(tissue[0], mpp=0.25))) == expected
    assert as_set(read_outlines(qupath.annotate("tile", mpp=0.25))) == expected
    assert "422" in (message := refusal(qupath.annotate_patch, tissue[0]))
    assert "the uploaded image: records no usable pixel size" in message
    wait_until(lambda: not any((studies / "stainseg" / ".stainseg-scratch").glob("*.*")))


def test_the_users_own_bundle_answers_and_one_with_the_wrong_weights_does_not(qupath, studies, tmp_path):
    expected = nuclei_of_cli(studies / "tile.png", tmp_path, "--mpp", "0.25", "--model", "student")
    assert as_set(read_outlines(qupath.annotate("tile", model="our_H_E", mpp=0.25))) == as_set(expected)
    assert "not weights for this bundle's network" in refusal(qupath.annotate, CASE, model="wrong")


def test_dsa_and_plain_json_hold_the_same_outlines(qupath, cli_nuclei):
    def ask(output):
        path = f"/infer/wsi/stainseg_fast?output={output}&image={CASE_IN_URL}"
        return json.loads(qupath.send("POST", path, region_request(ACROSS_A_SEAM)))

    expected = as_set(centred_in(ACROSS_A_SEAM, cli_nuclei))
    assert as_set([np.array(element["points"])[:, :2] for element in ask("dsa")["elements"]]) == expected
    assert as_set(ask("json")["outlines"]) == expected


def test_outlines_carry_the_analyzers_types(qupath, analyzer, tissue):
    table = analyzer(tissue[0], 0.25).table
    request = {"params": {"mpp": 0.25}}
    answer = json.loads(qupath.send("POST", "/infer/wsi/stainseg_fast?output=json&image=tile", request))
    assert answer.get("type", []) == [name for name in table["type"] if name]
    names = [a.get("Name") for a in ElementTree.fromstring(qupath.annotate("tile", mpp=0.25)).iter("Annotation")]
    assert names == [name or "Nuclei" for name in table["type"]]


def test_masks_and_the_restained_view_lie_as_the_image_does(qupath, tissue, analyzer, tmp_path):
    def ask(**params):
        files = {"file": ("tile.png", png(tissue[0]))}
        return qupath.send_form("POST", "/infer/stainseg_fast?output=image", files, params={"mpp": 0.25, **params})

    expected = analyzer(tissue[0], 0.25)
    (tmp_path / "mask.nii.gz").write_bytes(ask(result_extension=".nii.gz"))
    assert np.array_equal(tifffile.imread(io.BytesIO(ask())), expected.labels)
    assert np.array_equal(Image.open(io.BytesIO(ask(result_extension=".png"))), expected.labels)
    assert np.array_equal(nibabel.load(tmp_path / "mask.nii.gz").get_fdata().T, expected.labels)
    assert np.array_equal(Image.open(io.BytesIO(ask(view="restained"))), expected.normalized)


def test_eight_clients_each_get_their_own_answer(qupath, cli_nuclei):
    boxes = [Box(130 * client, 40 * client, 130 * client + 300, 40 * client + 250) for client in range(8)]
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda box: as_set(read_outlines(qupath.annotate(CASE, box))), boxes))
    assert answers == [as_set(centred_in(box, cli_nuclei)) for box in boxes]


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("POST /infer/wsi/nucleus?image=tile", {}, 404, "no such model; use our_H_E"),
        ("POST /infer/wsi/stainseg_fast?image=other", {}, 404, "other: the server has no such image"),
        ("POST /infer/wsi/stainseg_fast", {}, 422, "Neither Image nor File"),
        ("POST /infer/wsi/stainseg_fast?session_id=1", {}, 422, "keeps no sessions"),
        ("POST /infer/wsi/stainseg_fast?image=tile", {"location": [9000, 0]}, 422, "lies outside"),
        ("POST /infer/wsi/stainseg_fast?image=tile", {"level": 1}, 422, "level"),
        ("POST /infer/wsi/stainseg_fast?image=tile", {"params": {"mpp": 40}}, 422, "implausible"),
        ("POST /activelearning/best", {}, 404, "no such strategy"),
        ("POST /activelearning/random", {"patch_size": [0, 0]}, 422, "patch_size"),
        ("POST /activelearning/random", {"image": CASE, "image_size": [5, 5]}, 409, "not the one that is open"),
        ("POST /train/stainseg_fast", {}, 409, "too few labels"),
        ("POST /train/stainseg_fast", {"max_epoch": 3}, 422, "max_epoch"),
        ("POST /train/stainseg_fast", {"restore": "3"}, 404, "no round 3"),
        ("POST /train/stainseg_teacher", {}, 422, "stainseg train"),
        ("DELETE /datastore/image?id=tile", None, 409, "deletes only uploads"),
        ("DELETE /model/stainseg_fast", None, 404, "no such route"),
    ],
)
def test_a_bad_request_is_told_why(qupath, route, body, status, message):
    told = refusal(qupath.send, *route.split(), body)
    assert told.startswith(str(status))
    assert message in told


@pytest.mark.parametrize("params", [[1], 5, "text", None])
def test_params_that_are_no_object_are_refused(qupath, tissue, params):
    picture = ("tile.png", png(tissue[0][:64, :64]))
    for method, path, files in [
        ("POST", "/infer/stainseg_fast", {"file": picture}),
        ("PUT", "/datastore/image?image=new", {"file": picture}),
        ("PUT", "/datastore/label?image=tile", {"label": ("tile.xml", submitted_xml([]))}),
    ]:
        told = refusal(qupath.send_form, method, path, files, params=params)
        assert told.startswith("422")
        assert "params is not a JSON object" in told


def test_bad_uploads_are_refused_and_not_kept(qupath, studies):
    assert "notes: cannot be read as an image" in refusal(qupath.save_image, "notes", b"no picture")
    assert f"the label for {CASE}: cannot be read" in refusal(qupath.save_label, CASE, b"<ASAP_Annotations>")
    assert refusal(qupath.send, "PUT", "/datastore/image", None, {"Content-Length": "2000000000"}).startswith("413")
    assert not [file for file in (studies / "stainseg").glob("*/*") if file.is_file()]


def test_only_the_studies_can_be_read(qupath, tile_file):
    assert refusal(qupath.annotate, str(tile_file), mpp=0.25).startswith("404")


def test_only_this_machine_and_no_other_sites_page_is_answered(server):
    qupath, process = server
    listening = [link.laddr.ip for link in psutil.Process(process.pid).net_connections() if link.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    for header in ({"Origin": "http://page.test"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "page.test"}):
        assert refusal(qupath.send, "GET", "/info/", None, header).startswith("403")


def test_a_second_server_and_a_port_in_use_are_refused(qupath, studies, tmp_path, capsys):
    assert main(["label", "--studies", str(studies)]) == 1
    assert "another server is using it" in capsys.readouterr().err
    assert main(["label", "--studies", str(tmp_path), "--port", str(qupath.port)]) == 1
    assert "give another --port" in capsys.readouterr().err


def test_with_authentication_on_nothing_is_answered_without_a_token(new_studies, tmp_path):
    environment = {**os.environ, "MONAI_LABEL_AUTH_ENABLE": "true"}
    with running_server(new_studies(), tmp_path / "log", env=environment) as (qupath, _):
        assert json.loads(qupath.send("GET", "/auth/"))["enabled"]
        calls = [qupath.info], [qupath.annotate, CASE], [qupath.next_sample, "random"], [qupath.train]
        calls += ([qupath.send, "GET", "/viewer/tile?slide=tile&stain=original&factor=1&column=0&row=0"],)
        assert {refusal(*call)[:3] for call in (*calls, [qupath.save_label, CASE, b""])} == {"401"}


def test_corrections_improve_the_model_and_nothing_is_lost_on_the_way(new_studies, slide, cli_nuclei, tmp_path):
    studies, region = new_studies(), Box(0, 0, 600, 400)
    models = studies / "stainseg" / "models" / "stainseg_fast"
    (tmp_path / "sitecustomize.py").write_text(NETWORK_WATCH)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    # This pathologist draws each nucleus a third wider than the model does.
    corrected = [ring.mean(axis=0) + 1.33 * (ring - ring.mean(axis=0)) for ring in slide[1]]

    with running_server(studies, tmp_path / "log", env=environment) as (qupath, process):
        original = as_set(read_outlines(qupath.annotate(CASE, region)))
        assert original == as_set(centred_in(region, cli_nuclei))
        for strategy in qupath.info()["strategies"]:
            image, box = qupath.next_sample(strategy, CASE, (320, 350), image_size=[1800, 700])
            patch = qupath.submit_patch(image, slide[0], box, corrected)
        qupath.train(max_epochs=2)
        (first,) = finished_round(qupath)["rounds"]
        assert first["accepted"]
        assert first["aji_after"] > first["aji_before"] + 0.1
        tuned = as_set(read_outlines(qupath.annotate(CASE, region)))
        assert tuned != original
        by_cli = nuclei_of_cli(studies / f"{CASE}.tif", tmp_path / "cli", f"--model={models / 'stainseg_fast_round1'}")
        assert tuned == as_set(centred_in(region, by_cli))

        qupath.train(max_epochs=1000)
        progress = wait_until(lambda: qupath.info()["train_stats"]["stainseg_fast"]["progress"])
        assert 0 < progress["step"] < progress["steps"] == 25_000
        assert qupath.info()["trainers"]["stainseg_fast"]["config"]["status"].startswith("Training. Serving round 1")
        assert refusal(qupath.train).startswith("429")
        assert "is being trained" in refusal(qupath.train, restore="0")
        (trainer,) = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        wait_until(lambda: not trainer.is_running() or trainer.status() == psutil.STATUS_ZOMBIE)

    with running_server(studies, tmp_path / "log", "--mpp=0.5", env=environment) as (qupath, _):
        assert read_outlines(qupath.annotate_patch(slide[0][:200, :300]))  # by the server's pixel size
        assert qupath.info()["datastore"]["completed"] == 3
        label = qupath.send("GET", f"/datastore/label?tag=final&label={patch.replace(CASE, CASE_IN_URL)}")
        assert label == submitted_xml(corrected, box)
        assert as_set(read_outlines(qupath.annotate(CASE, region))) == tuned

        ruin = {"max_epochs": 1, "pretrained": False, "learning_rate": 1e-6, "val_split": -1}
        outcome = json.loads(qupath.send("POST", "/train/stainseg_fast?run_sync=true", ruin))
        assert (outcome["round"], outcome["accepted"]) == (2, False)
        assert as_set(read_outlines(qupath.annotate(CASE, region))) == tuned
        dialog = qupath.info()["trainers"]["stainseg_fast"]["config"]
        assert dialog["status"].startswith("Serving round 1. Round 2 rejected")
        assert dialog["restore"] == ["no", "0", "1"]
        for choice, expected in (("0", original), ("1", tuned)):
            qupath.train(restore=choice)
            assert as_set(read_outlines(qupath.annotate(CASE, region))) == expected

    calls = [file.read_text() for file in tmp_path.glob("*.calls")]
    assert len(calls) >= 4
    assert not any(calls)
