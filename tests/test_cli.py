import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stainseg_monai.cli import main

ROOT = Path(__file__).parents[1]


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=120, **options
    ).stdout


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_loads_no_numerical_library():
    printed = python("import sys, stainseg_monai.cli as c; c.main(['run', '--help']); print('numpy' in sys.modules)")
    assert "--tile_size" in printed
    assert printed.endswith("False\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnu tile.png", "did you mean run?"),
        ("run tile.png --output out --mmp 0.25", "did you mean --mpp?"),
        ("run tile.png --mpp 0.25", "--output is required"),
        ("run tile.png --output out --mpp", "--mpp needs a value"),
        ("run tile.png --output out", "tile.png: no pixel size"),
        ("run tile.png --output out --mpp 40", "implausible"),
        ("run tile.png --output out --mpp nan", "implausible"),
        ("run tile.png --output tile.png --mpp 0.25", "is a file"),
        ("run gone.png --output out", "gone.png: no such file"),
        ("run notes.png --output out --mpp 0.25", "notes.png: cannot be read"),
        ("run tile.png --output out --mpp 0.25 --outputs tabel", "unknown output"),
        ("run tile.png --output out --mpp 0.25 --model quick", "not a stainseg bundle"),
        ("run tile.png --output out --mpp 0.25 --normalizer mackenko", "unknown normalizer"),
        ("run tile.png --output out --mpp 0.25 --device gpu", "unknown device"),
        ("run tile.png --output out --mpp 0.25 --tile_size 3", "tile_size"),
        ("train fast --labelled . --output out", "no labelled data"),
        ("train fast --labelled . --unlabelled . --output out", "use train 3sgan"),
        ("evaluate --labels tile.png", "--predictions with --labels"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(words, message, tile_file, capsys):
    Path("notes.png").write_text("not a picture")
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out").exists()


def test_names_of_digits_stay_names(tile_file):
    tile_file.rename("1_0")
    assert main(["run", "1_0", "--output", "007", "--mpp=0.25", "--outputs", "table,geojson"]) == 0
    assert Path("007/1_0/nuclei.csv").is_file()


def test_a_manifest_goes_on_past_a_bad_row(tile_file, caplog):
    Path("list.csv").write_text("image,mpp\ngone.png,0.5\ntile.png,0.25\n")
    assert main(["run", "list.csv", "--output", "out"]) == 1
    assert "gone.png: no such file" in caplog.text
    assert json.loads(Path("out/tile/summary.json").read_text())["mpp"] == 0.25


def test_evaluate_scores_a_run_as_it_scores_the_model(labelled, capsys):
    images = str(labelled / "images")
    main(["run", images, "--output", "out", "--mpp", "0.5", "--outputs", "labels,normalized", "--normalizer", "none"])
    main(["evaluate", "--predictions", "out", "--labels", str(labelled / "labels"), "--output", "run.csv"])
    main(["evaluate", "--labelled", str(labelled), "--mpp", "0.5", "--output", "model.csv"])
    main(["evaluate", "--images", "out", "--targets", images, "--output", "colour.json"])
    assert Path("run.csv").read_text() == Path("model.csv").read_text()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[:5]] == [
        *("image", "field0", "field1", "field2", "overall")
    ]
    assert json.loads(Path("colour.json").read_text())["overall"] == {"rmse": 0, "psnr": None, "ssim": 1}


def test_the_wheel_runs_the_demo_alone_and_offline(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), "site", "zip")
    printed = python(
        "import sys; events = []\n"
        "sys.addaudithook(lambda event, _: event.startswith(('socket.', 'urllib.')) and events.append(event))\n"
        "from stainseg_monai import cli; cli.main(['demo', '--output', 'demo'])\n"
        "print(cli.__file__, events, 'openvino_telemetry' in sys.modules)",
        cwd="site",
    )
    assert "synthetic" in printed
    assert printed.endswith(f"{tmp_path}/site/stainseg_monai/cli.py [] False\n")
    assert json.loads(Path("site/demo/synthetic_slide/summary.json").read_text())["nuclei"] > 1000
