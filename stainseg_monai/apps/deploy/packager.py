"""Gather what the image needs, and hand it to `monai-deploy package`."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from stainseg_monai.core.bundle import DEFAULT_MODEL, Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.version import __version__

_HERE = Path(__file__).parent
_NON_COMMERCIAL = re.compile(r"\bNC\b|non-?commercial", re.IGNORECASE)


def stage(bundle: Bundle, folder: Path) -> None:
    """Fill `app/`, `models/` and `docs/`. Of all the weights, only the bundle's own go in."""
    if _NON_COMMERCIAL.search(licence := bundle.provenance["licence"]):
        raise StainsegError(f"{bundle.weights}: not packaged, as its licence is {licence}; package `fast` instead")
    leave_out = shutil.ignore_patterns("__pycache__", "bundles", "label", "viewer")
    shutil.copytree(_HERE.parents[1], folder / "app" / "stainseg_monai", ignore=leave_out)
    shutil.copy(_HERE / "__main__.py", folder / "app")
    (folder / "app" / "requirements.txt").write_text("".join(f"{pin}\n" for pin in _pins()))
    model = folder / "models" / "model"
    shutil.copytree(bundle.root / "configs", model / "configs")
    (model / "models").mkdir()
    for file in filter(Path.is_file, (bundle.weights, bundle.onnx, bundle.int8_onnx)):
        shutil.copy(file, model / "models")
    shutil.copytree(bundle.root / "docs", folder / "docs")


def _pins() -> list[str]:
    """This environment's packages, so that the image holds what ran here. PyPI has no local versions, such as +cpu."""
    versions = {package.name: package.version.partition("+")[0] for package in distributions()}
    return sorted(f"{name}=={version}" for name, version in versions.items() if name != "stainseg_monai")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="fast (the default), teacher, student, or a bundle's folder")
    parser.add_argument("--tag", help=f"by default stainseg:{__version__}")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        try:
            stage(Bundle.find(given.model or DEFAULT_MODEL).with_nuclei(), folder)
        except (StainsegError, OSError) as error:
            print(f"stainseg: {error}", file=sys.stderr)
            return 1
        options = {
            "config": _HERE / "app.yaml",
            "source": _HERE / "artifacts.json",
            "models": folder / "models",
            "docs": folder / "docs",
            "tag": given.tag or f"stainseg:{__version__}",
            "platform": "x86_64",
            "log-level": "DEBUG",  # prints the manifests and the Dockerfile
        }
        packager = Path(sys.executable).with_name("monai-deploy")
        flags = [f"--{name}={value}" for name, value in options.items()]
        return subprocess.run([packager, "package", folder / "app", *flags]).returncode


if __name__ == "__main__":
    sys.exit(main())
