"""Fetch OpenLayers, the viewer's library, when the package is built. `python hatch_build.py` does so by hand."""

import base64
import hashlib
import io
import os
import tarfile
import urllib.request
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

VERSION = "10.11.0"
# As `npm view ol@VERSION dist.integrity` prints it.
INTEGRITY = "sha512-OJ+lrx7kx/1O7Xx18Ff9QkVnwZIEL0OuhJQSy2sYgzzDvyZ2qHvuZEGAajbSstUyBwaS1OtQ4RWnY84tRMDdqg=="
FOLDER = "stainseg_monai/apps/viewer/static/openlayers"
_MEMBERS = ("package/dist/ol.js", "package/ol.css", "package/LICENSE.md")


def fetch_openlayers(folder: Path) -> None:
    """Unpack the pinned release into `folder`, unless it is there already."""
    stamp = folder / "integrity.txt"
    if stamp.exists() and stamp.read_text() == INTEGRITY:
        return
    registry = os.environ.get("NPM_CONFIG_REGISTRY", "https://registry.npmjs.org").rstrip("/")
    url = f"{registry}/ol/-/ol-{VERSION}.tgz"
    with urllib.request.urlopen(url, timeout=30) as response:
        tarball = response.read()
    if f"sha512-{base64.b64encode(hashlib.sha512(tarball).digest()).decode()}" != INTEGRITY:
        raise ValueError(f"{url}: its checksum is not that of the pinned release; check NPM_CONFIG_REGISTRY")
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(tarball)) as archive:
        for member in _MEMBERS:
            (folder / Path(member).name).write_bytes(archive.extractfile(member).read())
    stamp.write_text(INTEGRITY)


class FetchOpenLayers(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["artifacts"].append(f"/{FOLDER}/")  # git ignores it, so it would be left out
        try:
            fetch_openlayers(Path(self.root) / FOLDER)
        except OSError as error:
            # Only the viewer needs it, and says so when it starts. A site with no way to npm can still install.
            self.app.display_warning(f"Building without the viewer, as OpenLayers could not be fetched: {error}")


if __name__ == "__main__":
    fetch_openlayers(Path(__file__).parent / FOLDER)
