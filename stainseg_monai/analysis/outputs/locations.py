"""Find a result's original slide again.

The folders above a slide may name a patient, so no output records them. They are noted in the user's own state
folder instead, under the slide's content id.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from stainseg_monai.analysis.outputs.summaries import Summary, read_summary
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.content import content_id
from stainseg_monai.io.slides.opening import open_slide

_MAX_FOLDERS_SEARCHED = 5000


def remember_location(image: Path, content: str) -> None:
    """Note where the slide with this content id lies. Where the home folder is read-only, nothing is noted."""
    with suppress(OSError, RuntimeError):
        note, path = _note(image.name, content), os.fsencode(image.absolute())
        if not note.exists() or note.read_bytes() != path:
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            note.write_bytes(path)


def last_location(summary: Summary) -> Path | None:
    """Where this user's last run found the result's slide. It may have moved or changed since."""
    with suppress(OSError, RuntimeError, KeyError):
        return Path(os.fsdecode(_note(summary["input"], summary["content_id"]).read_bytes()))
    return None


def find_original(folder: Path, search: Iterable[str | Path] = ()) -> Path | None:
    """The slide that the result in `folder` was made from, or None if it is not to be found.

    It is looked for where the last run found it, then by name below the folders in `search`, and then below the
    output folder's parent. A result of format 1 has no content id, so its slide is known by the hash of its path or,
    failing that, by being the only one of its name and size.
    """
    if not (summary := read_summary(folder)):
        return None
    if (known := last_location(summary)) and _matches(known, summary):
        return known
    for root in (*map(Path, search), folder.absolute().parent.parent):
        matches = (path for path in _named(summary["input"], root) if _matches(path, summary))
        if "content_id" in summary:
            found = next(matches, None)
        else:
            alike = list(matches)
            unmoved = (path for path in alike if path_id(path) == summary["source_id"])
            found = next(unmoved, alike[0] if len(alike) == 1 else None)
        if found:
            return found
    return None


def path_id(image: Path, variant: str = "") -> str:
    """A summary's `source_id`: a hash of where the input lay, and the only id that format 1 has."""
    return hashlib.sha256(os.fsencode(f"{image.resolve()}{variant}")).hexdigest()[:16]


def _note(name: str, content: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "stainseg" / hashlib.sha256(os.fsencode(f"{content}{name}")).hexdigest()[:32]


def _named(name: str, root: Path) -> Iterator[Path]:
    """Files of that name in and below `root`, the nearest first. `root` may also be the file itself."""
    if root.name == name:
        yield root
    folders = [root]
    for folder in islice(folders, _MAX_FOLDERS_SEARCHED):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == name:
                    yield Path(entry.path)
                elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    folders.append(Path(entry.path))


def _matches(path: Path, summary: Summary) -> bool:
    with suppress(StainsegError, OSError), open_slide(path, summary.get("scene_index", 0)) as slide:
        if "content_id" in summary:
            return content_id(path, slide.bounds.area) == summary["content_id"]
        return slide.bounds.shape == (summary["height"], summary["width"])
    return False
