"""The inputs of a run, as its cohort's files record them."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stainseg_monai.analysis.outputs.locations import path_id
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import distinct_names
from stainseg_monai.io.sources import Source

COHORT_FORMAT = 2
PREFIXES = ("cohort", "stainseg_cohort")  # the second is for folders in which the user has a file of the first name
DONE, FAILED, WAITING = "done", "failed", "not analysed"


@dataclass
class Member:
    """One input. It holds no path, since the folders above an input may name a patient.

    Attributes:
        input: its file's name, after as many folders as tell it from the run's other inputs.
        scene: its scene's name, where the file has several.
        region: the name of its region's file.
        source_id: a hash of its path.
        columns: the manifest's other cells, under their own headings.
        status: `DONE`, `FAILED` or `WAITING`.
        folder: the name of its result folder, once that is chosen.
        error: why it failed.
    """

    input: str
    scene: str = ""
    region: str = ""
    source_id: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    status: str = WAITING
    folder: str = ""
    error: str = ""

    @property
    def title(self) -> str:
        return f"{self.input} {self.scene}".rstrip()


def members_of(sources: Sequence[Source]) -> dict[Source, Member]:
    names = distinct_names(source.image for source in sources)
    return {
        source: Member(
            input=names[source.image],
            scene=source.scene_name,
            region=source.region.name if source.region else "",
            source_id=path_id(source.image),
            columns=dict(source.columns),
        )
        for source in sources
    }


def members_as_json(members: Iterable[Member]) -> bytes:
    return json.dumps({"cohort_format": COHORT_FORMAT, "inputs": list(map(asdict, members))}, indent=1).encode()


def read_members(output_dir: Path) -> list[Member] | None:
    """The inputs of the last run on a cohort, or None if there is no such record. Format 1 recorded only failures."""
    for path in (output_dir / f"{prefix}.json" for prefix in reversed(PREFIXES)):
        record, version = {}, 0
        with suppress(OSError, ValueError, TypeError, KeyError):
            record = json.loads(path.read_bytes())
            version = int(record["cohort_format"])
        if version > COHORT_FORMAT:
            raise StainsegError(f"{path}: written by a newer stainseg; upgrade, or name another folder")
        if version == COHORT_FORMAT:
            with suppress(TypeError, KeyError):
                return [Member(**member) for member in record["inputs"]]
    return None


def natural_key(text: str) -> tuple[list, str]:
    """Sorts `slide2` before `slide10`, whatever the letter case."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], text
