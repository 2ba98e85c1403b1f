"""Name and write the cohort's files in an output folder."""

from dataclasses import replace
from pathlib import Path

from stainseg_monai.cohort.members import PREFIXES, Member, members_as_json, read_members
from stainseg_monai.cohort.page import render_page
from stainseg_monai.cohort.results import other_results
from stainseg_monai.cohort.table import cohort_rows, region_table, slide_table
from stainseg_monai.core.atomic import locked, remove_partial_files
from stainseg_monai.core.ownership import Guard, opens_with

_RECORD, _SLIDES, _REGIONS, _PAGE = ".json", ".csv", "_regions.csv", ".html"
_HEADERS = (("input", "region", "folder", "status"), ("input", "scene", "folder", "region"))

# For files without a checksum: those of 0.2.0, and copies. A spreadsheet may have saved a table in its own way.
_looks_like_ours = opens_with(
    b"<!doctype html><!-- stainseg cohort -->",
    b'{"cohort_format"',
    b'{\n "cohort_format"',
    *(
        separator.join(form % name for name in header).encode()
        for header in _HEADERS
        for separator in ",;\t"
        for form in ("%s", '"%s"')
    ),
)


class CohortFiles:
    """`cohort.csv`, `cohort_regions.csv`, `cohort.html` and `cohort.json`, which describe the last run.

    A user's own manifest may well be called cohort.csv and lie here. Ours are then called `stainseg_cohort.*`.
    """

    def __init__(self, output_dir: Path, guard: Guard) -> None:
        self.output_dir, self._guard = output_dir, guard.recognizing(_looks_like_ours)
        read_members(output_dir)  # refuses a newer format before any work
        self._paths = self._choose_paths()
        self.page = self._paths[_PAGE]
        self.exist = self._guard.wrote(self._paths[_RECORD])

    def write(self, members: list[Member], may_be_a_part: bool) -> None:
        """If `may_be_a_part` and the recorded cohort has these members already, only their rows change."""
        with locked(self.output_dir / "cohort.json"):
            if may_be_a_part:
                members = _updated(read_members(self.output_dir) or [], members) or members
            rows = cohort_rows(self.output_dir, members)
            tables = [self._paths[_SLIDES].name, self._paths[_REGIONS].name]
            contents = {
                _RECORD: members_as_json(members),
                _SLIDES: slide_table(rows),
                _REGIONS: region_table(rows),
                _PAGE: render_page(self.output_dir, rows, other_results(self.output_dir, members), tables),
            }
            for ending, content in contents.items():
                remove_partial_files(self._paths[ending])
                self._guard.write(self._paths[ending], content)

    def _choose_paths(self) -> dict[str, Path]:
        """The prefix that is in use stays. Otherwise it is the first under which every name is free."""
        endings, guard = (_RECORD, _SLIDES, _REGIONS, _PAGE), self._guard

        def rank(prefix: str) -> tuple[bool, bool]:
            paths = [self.output_dir / f"{prefix}{ending}" for ending in endings]
            return not guard.wrote(paths[0]), not all(map(guard.may_write, paths))

        prefixes, chosen = sorted(PREFIXES, key=rank), {}
        for ending in endings:
            paths = [self.output_dir / f"{prefix}{ending}" for prefix in prefixes]
            chosen[ending] = next(filter(guard.may_write, paths), paths[-1])
        return chosen


def _updated(recorded: list[Member], members: list[Member]) -> list[Member] | None:
    """The recorded cohort with the new outcomes of `members`, or None if one of them is no part of it."""
    for new in members:
        same_input = (new.source_id, new.scene, new.region)
        matches = [
            place
            for place, old in enumerate(recorded)
            if (new.folder and old.folder == new.folder) or (old.source_id, old.scene, old.region) == same_input
        ]
        if not matches:
            return None
        old = recorded[matches[0]]
        recorded[matches[0]] = replace(new, input=old.input, columns=old.columns)
    return recorded
