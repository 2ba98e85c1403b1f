"""A result folder's `summary.json`, which also records the files that stainseg wrote there."""

import filecmp
import hashlib
import json
import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.outputs.choices import FILE_NAMES
from stainseg_monai.core.atomic import unused_name
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard, checksum, set_aside
from stainseg_monai.core.parallel import map_in_order

logger = logging.getLogger(__name__)

SUMMARY = "summary.json"
RESULT_FORMAT = 2
# An edit to a compressed file changes its size, which is all that format 1 recorded.
_COMPRESSED = (".tif", ".png", ".gz", ".html")
_LARGE_BYTES = 2**24  # files of this size are worth a thread each for their checksums
_ESSENTIAL = {"source_id", "input", "nuclei", "tissue_mm2", "mpp", "settings"}

Summary = dict[str, Any]


def read_summary(folder: Path) -> Summary:
    """The summary of any format, or an empty one if the folder holds no results."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return {}
    return summary if isinstance(summary, dict) and summary.keys() >= _ESSENTIAL else {}


def write_summary(folder: Path, summary: Summary, made: Mapping[str, Collection[str]], still_valid: Summary) -> None:
    """Write the summary with the size and checksum of each file, and with a checksum of itself.

    Args:
        folder: holds the new files.
        summary: what to say of the analysis.
        made: the names of each new output's files. Any other file in the folder counts as part of them all.
        still_valid: an earlier summary of the same analysis, whose other outputs stay; or an empty one.
    """
    files = {file.name: file for file in folder.iterdir()}
    shared = files.keys() - {name for names in made.values() for name in names}
    sizes = {name: file.stat().st_size for name, file in files.items()}
    threads = max(sum(size >= _LARGE_BYTES for size in sizes.values()), 1)
    largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    checksums = map_in_order(checksum, [files[name] for name in largest_first], threads)
    records: dict[str, dict] = {
        "output_files": {output: sorted({*names, *shared} & files.keys()) for output, names in made.items()},
        "files": sizes,
        "checksums": dict(zip(largest_first, checksums, strict=True)),
    }
    summary = {**still_valid, **summary}
    summary |= {key: dict(sorted((still_valid.get(key, {}) | record).items())) for key, record in records.items()}
    (folder / SUMMARY).write_bytes(_signed(summary))


def missing_outputs(folder: Path, summary: Summary, fingerprint: str, outputs: Iterable[str]) -> list[str] | None:
    """The outputs that a valid result lacks, or whose files are gone or have another size. None if it is outdated."""
    if summary.get("format", 0) > RESULT_FORMAT:
        raise StainsegError(f"{folder}: written by a newer stainseg; upgrade, or name another output folder")
    if summary.get("fingerprint") != fingerprint or not _is_unchanged(folder / SUMMARY, summary):
        return None
    files = summary["output_files"]
    return [
        output
        for output in outputs
        if output not in files or not all(_has_its_size(folder / name, summary) for name in files[output])
    ]


def clear_the_way(folder: Path, scratch: Path, earlier: Summary, is_valid: bool, guard: Guard) -> list[str]:
    """Apply the rule of `Guard` to a result that `scratch` is about to replace. Returns the files that may go.

    If the earlier result `is_valid`, only the files that have a new version are in the way.
    """
    new = {file.name for file in scratch.iterdir()}
    outdated = set() if is_valid or not earlier else set(earlier.get("files", FILE_NAMES))
    may_go, unverified = [], []
    for file in sorted(folder.iterdir()):
        if file.name in new:
            guard.refuse_input(file)
        elif file.name not in outdated or guard.is_input(file):
            continue
        if _is_unchanged(file, earlier) or (file.name in new and _is_same(file, scratch / file.name)):
            may_go.append(file.name)
        elif earlier and "checksums" not in earlier:
            unverified.append(file.rename(unused_name(file)).name)
        elif file.name in (SUMMARY, *earlier.get("files", ())):
            set_aside(file)
        else:
            set_aside(file, "is no part of the result there")
    if unverified:
        logger.warning("%s: an earlier stainseg's files may have edits, so are kept: %s", folder, ", ".join(unverified))
    return may_go


def _signed(summary: Summary) -> bytes:
    content = {key: value for key, value in summary.items() if key != "own_checksum"}
    digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return json.dumps({**content, "own_checksum": digest}, indent=2).encode() + b"\n"


def _has_its_size(file: Path, summary: Summary) -> bool:
    return file.is_file() and file.stat().st_size == summary.get("files", {}).get(file.name)


def _is_unchanged(file: Path, summary: Summary) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    if file.name == SUMMARY:
        return file.read_bytes() == _signed(summary)
    if "checksums" in summary:
        return _has_its_size(file, summary) and checksum(file) == summary["checksums"].get(file.name)
    is_no_newer = bool(summary) and file.stat().st_mtime <= file.with_name(SUMMARY).stat().st_mtime
    return file.suffix in _COMPRESSED and _has_its_size(file, summary) and is_no_newer


def _is_same(file: Path, other: Path) -> bool:
    return file.is_file() and not file.is_symlink() and filecmp.cmp(file, other, shallow=False)
