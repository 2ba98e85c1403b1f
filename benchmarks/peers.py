"""Install the peers apart from the product, under out/benchmarks, and run them in processes of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from common import ROOT, WORK

HERE = Path(__file__).parent


def stardist_python() -> Path:
    """TensorFlow gets a whole environment."""
    python = WORK / "peers" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / "peers"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "stardist", "tensorflow-cpu"], check=True)
    return python


def torch_packages() -> Path:
    return _beside_pytorch("peer_packages", "--no-deps", "instanseg-torch==0.1.2", "torchstain==1.4.1", "einops")


def sam_packages() -> Path:
    return _beside_pytorch("sam_packages", "transformers==5.27.1")


def _beside_pytorch(name: str, *requirements: str) -> Path:
    """A folder for PYTHONPATH, with packages that share this environment's PyTorch."""
    folder = WORK / name
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
        subprocess.run([*install, "--constraint", ROOT / "constraints.txt", *requirements], check=True)
    return folder


def on_one_thread(python: object, script: str, *arguments: object, **environment: object) -> dict:
    """What the script prints last, as JSON."""
    settings = {**os.environ, "OMP_NUM_THREADS": "1", **{name: str(value) for name, value in environment.items()}}
    command = [python, HERE / script, *map(str, arguments)]
    return json.loads(subprocess.run(command, env=settings, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def seconds_a_tile(tiles: list[Path]) -> dict[str, float]:
    """CPU seconds for 1000² pixels at 0.25 µm each."""
    stardist = on_one_thread(stardist_python(), "stardist_peer.py", *tiles)
    return stardist | on_one_thread(sys.executable, "torch_peers.py", tiles[0], PYTHONPATH=torch_packages())
