import json
import tarfile
from pathlib import Path

import pytest

from tests.bundles.conftest import as_before_monai_ran  # noqa: F401


@pytest.fixture(scope="session")
def archived():
    """The contents of the files that write_with_0_2_0.py wrote, by their paths."""
    with tarfile.open(Path(__file__).with_name("written_by_0_2_0.tar.xz")) as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


@pytest.fixture
def stored(archived, tmp_path, monkeypatch):
    """The working folder, as if release 0.2.0 had written everything there."""
    folder = json.dumps(str(tmp_path.resolve()))[1:-1].encode()
    for name, content in archived.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.replace(b"{FOLDER}", folder))
    monkeypatch.chdir(tmp_path)
    return tmp_path
