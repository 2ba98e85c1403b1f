"""The cohort's page: one self-contained file that can be sorted, filtered and printed."""

import os
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from urllib.parse import quote

from stainseg_monai.analysis.outputs.choices import SINKS
from stainseg_monai.analysis.outputs.summaries import SUMMARY
from stainseg_monai.cohort.members import DONE, FAILED, WAITING
from stainseg_monai.cohort.outliers import EXPLANATIONS
from stainseg_monai.cohort.results import ListedResult
from stainseg_monai.cohort.table import Row
from stainseg_monai.core.version import __version__
from stainseg_monai.io.templates import template

_MANIFEST_COLUMNS = 3  # more would not fit on paper; the filter searches them all


def render_page(output_dir: Path, rows: Sequence[Row], others: Sequence[ListedResult], tables: Sequence[str]) -> bytes:
    """`tables` has the file names of the table of slides and of the table of regions."""
    done = [{**row, "link": _link(output_dir / row["folder"])} for row in rows if row["status"] == DONE]
    flags = Counter(flag for row in done for flag in row["flags"])
    page = template("cohort/cohort.html.j2").render(
        total=len(rows),
        done=done,
        failed=[row for row in rows if row["status"] == FAILED],
        waiting=[row for row in rows if row["status"] == WAITING],
        others=[(result.name, result.folder.name, _link(result.folder)) for result in others],
        flags=[(flag, count, EXPLANATIONS.get(flag, "")) for flag, count in flags.most_common()],
        explanations=EXPLANATIONS,
        headings=list(dict.fromkeys(heading for row in done for heading in row["columns"]))[:_MANIFEST_COLUMNS],
        types=list(dict.fromkeys(name for row in done for name in row["types"])),
        tables=tables,
        today=date.today(),
        version=__version__,
    )
    return page.encode(errors="replace")


def _link(folder: Path) -> str:
    report = SINKS["report"].file_name
    return f"./{quote(os.fsencode(folder.name))}/{report if (folder / report).is_file() else SUMMARY}"
