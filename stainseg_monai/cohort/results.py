"""The results in an output folder, and which of them belong to the last run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stainseg_monai.analysis.outputs.summaries import read_summary
from stainseg_monai.cohort.members import DONE, Member, natural_key, read_members


class ListedResult(NamedTuple):
    """A result folder, under its input's name as the cohort's table gives it, and whether it is the last run's."""

    name: str
    folder: Path
    is_current: bool


def listed_results(output_dir: Path) -> list[ListedResult]:
    """The last run's results and then the others, each in natural order. Without a record of it, all are current."""
    if (members := read_members(output_dir)) is None:
        return [result._replace(is_current=True) for result in other_results(output_dir, [])]
    done = [member for member in members if member.status == DONE and read_summary(output_dir / member.folder)]
    current = [ListedResult(member.title, output_dir / member.folder, True) for member in done]
    return [*sorted(current, key=lambda result: natural_key(result.name)), *other_results(output_dir, done)]


def other_results(output_dir: Path, members: Sequence[Member]) -> list[ListedResult]:
    """The results that none of `members` has finished: of inputs that were removed, renamed or changed since."""
    current, others = {member.folder for member in members if member.status == DONE}, []
    for folder in output_dir.iterdir():
        is_scratch = folder.name.startswith((".partial-", ".replaced-"))
        if folder.name not in current and not is_scratch and (summary := read_summary(folder)):
            others.append(ListedResult(f"{summary['input']} {summary.get('scene', '')}".rstrip(), folder, False))
    return sorted(others, key=lambda result: (natural_key(result.name), result.folder))
