"""Choose each input's result folder: the one that holds its earlier result, or else a new one."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

from stainseg_monai.analysis.outputs.identity import Identity
from stainseg_monai.analysis.outputs.locations import last_location, path_id
from stainseg_monai.analysis.outputs.summaries import Summary, read_summary
from stainseg_monai.core.atomic import reserved_folder, restore_folders
from stainseg_monai.io.listing import file_stem
from stainseg_monai.io.sources import Source

_COHORT_FILE = re.compile(r"(stainseg_)?cohort(_regions)?\.(csv|html|json)", re.IGNORECASE)
_MAX_STEM_BYTES = 230


@dataclass(frozen=True)
class Destination:
    """An input, and the folder that its result goes to.

    Attributes:
        source: the input.
        identity: its content and fingerprint.
        source_id: a hash of its path, which tells apart the folders of inputs that share a name.
        variant: tells apart the rows of a manifest that name one image; otherwise "".
        folder: where the result goes.
        earlier_id: the `source_id` of the result that the folder held when it was chosen, if any.
    """

    source: Source
    identity: Identity
    source_id: str
    variant: str
    folder: Path
    earlier_id: str | None = None

    @contextmanager
    def reserved(self) -> Iterator[Path]:
        """Yield the folder, which no other run touches meanwhile; or a new one, if another run has taken it."""
        with reserved_folder(self.folder):
            if read_summary(self.folder).get("source_id") in (None, self.earlier_id, self.source_id):
                yield self.folder
                return
        with reserved_folder(folder := self.folder.with_name(f"{_stem(self.source)}-{self.source_id[:8]}")):
            yield folder


def choose_destinations(inputs: Mapping[Source, Identity], output_dir: Path) -> list[Destination]:
    """A destination for each input, in their order. No two share a folder."""
    restore_folders(output_dir)
    names = sorted(path.name for path in output_dir.iterdir()) if output_dir.is_dir() else []
    chosen = _unplaced(inputs, output_dir)
    claimed = _claim_earlier_results(chosen, names, output_dir)
    taken = {_folded(name) for name in names if not _is_free(output_dir / name)}
    for index, destination in enumerate(chosen):
        if index not in claimed:
            name = next(name for name in _new_names(destination) if _folded(name) not in taken)
            taken.add(_folded(name))
            claimed[index] = replace(destination, folder=output_dir / name)
    return [claimed[index] for index in range(len(chosen))]


def _unplaced(inputs: Mapping[Source, Identity], output_dir: Path) -> list[Destination]:
    rows, destinations = Counter((source.image.resolve(), source.scene) for source in inputs), []
    for source, identity in inputs.items():
        is_repeated = rows[source.image.resolve(), source.scene] > 1
        place = f"|{source.mpp}|{source.region and source.region.resolve()}" if is_repeated else ""
        source_id = path_id(source.image, place + (f"|{source.scene_name}" if source.scene else ""))
        variant = f"{source.mpp}|{identity.region[:16]}" if is_repeated else ""
        destinations.append(Destination(source, identity, source_id, variant, output_dir))
    return destinations


def _claim_earlier_results(inputs: list[Destination], names: list[str], output_dir: Path) -> dict[int, Destination]:
    """Only folders that we may have named count, so a copy that the user made under another name is left alone."""
    by_stem = defaultdict(list)
    for name in names:
        for stem in {name, re.sub(r"-[0-9a-f]{8}$", "", name)}:
            by_stem[stem].append(name)
    # Format 1 has the first scene of a file under the file's stem.
    candidates = [by_stem[_stem(each.source)] or by_stem[_stem(replace(each.source, scene=None))] for each in inputs]
    unclaimed = {name: read_summary(output_dir / name) for name in set().union(*candidates)}
    claimed = {}
    for is_its_result in _TESTS:
        for index, destination in enumerate(inputs):
            for name in candidates[index] if index not in claimed else ():
                if (summary := unclaimed.get(name)) and is_its_result(destination, summary):
                    claimed[index] = replace(destination, folder=output_dir / name, earlier_id=summary["source_id"])
                    del unclaimed[name]
                    break
    # Namesakes of one size cannot be told apart in format 1, and one patient's edits must not go to another.
    alike = [
        (index, name)
        for index, destination in enumerate(inputs)
        for name in candidates[index]
        if index not in claimed and unclaimed.get(name) and _looks_alike(destination, unclaimed[name])
    ]
    times = Counter(chain.from_iterable(alike))
    for index, name in alike:
        if times[index] == times[name] == 1:
            claimed[index] = replace(inputs[index], folder=output_dir / name, earlier_id=unclaimed[name]["source_id"])
    return claimed


def _is_same_row(destination: Destination, summary: Summary) -> bool:
    source = destination.source
    row = summary["input"], summary.get("scene_index", 0), summary.get("variant", "")
    return row == (source.image.name, source.scene or 0, destination.variant)


def _has_same_content(destination: Destination, summary: Summary) -> bool:
    return summary.get("content_id") == destination.identity.content and _is_same_row(destination, summary)


def _had_same_path(destination: Destination, summary: Summary) -> bool:
    return summary["source_id"] == destination.source_id


def _was_last_seen_here(destination: Destination, summary: Summary) -> bool:
    """A slide that was moved, found again, and then changed."""
    return _is_same_row(destination, summary) and last_location(summary) == destination.source.image.absolute()


def _looks_alike(destination: Destination, summary: Summary) -> bool:
    """A result of format 1 has no content id, so after a move only its name, size and region can tell."""
    source = destination.source
    ours = source.image.name, destination.identity.bounds.shape, source.region and source.region.name
    theirs = summary["input"], (summary.get("height"), summary.get("width")), summary["settings"].get("region")
    return "content_id" not in summary and ours == theirs


# From the surest to the least sure. Every input has its turn at one test before any has the next.
_TESTS: tuple[Callable[[Destination, Summary], bool], ...] = (
    lambda destination, summary: _had_same_path(destination, summary) and _has_same_content(destination, summary),
    _has_same_content,
    _had_same_path,
    _was_last_seen_here,
)


def _stem(source: Source) -> str:
    stem = file_stem(source.image)
    while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
        stem = stem[:-1]
    return f"{stem}_{source.scene_name}" if source.scene_name else stem


def _new_names(destination: Destination) -> Iterator[str]:
    stem, tag = _stem(destination.source), int(destination.source_id[:8], 16)
    if stem.strip(".") and not _COHORT_FILE.fullmatch(stem):
        yield stem
    yield from (f"{stem}-{number % 2**32:08x}" for number in count(tag))


def _folded(name: str) -> str:
    """As the file systems of macOS and Windows compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_free(path: Path) -> bool:
    """An empty folder, or a link to one, may have been put there to receive the result."""
    with suppress(OSError):
        return not path.exists() or not any(path.iterdir())
    return False
