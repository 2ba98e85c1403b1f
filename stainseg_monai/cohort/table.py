"""The cohort's two tables: one with a row for each input, and one with a row for each region."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.outputs.summaries import Summary, read_summary
from stainseg_monai.cohort.members import DONE, WAITING, Member, natural_key
from stainseg_monai.cohort.outliers import flag_outliers
from stainseg_monai.io.tables import table_bytes

# Scripts may rely on the places of these, so new columns come after them.
_FIRST_COLUMNS = (
    *("input", "region", "folder", "status", "nuclei", "tissue_mm2", "nuclei_per_mm2", "mpp", "ink_mm2"),
    *("stain_distance", "flags", "model", "normalizer", "error", "scene", "mpp_source", "blur_mm2", "fold_mm2"),
)
_FIRST_REGION_COLUMNS = ("input", "scene", "folder", "region", "class", "nuclei", "tissue_mm2")

Row = dict[str, Any]


def cohort_rows(output_dir: Path, members: Iterable[Member]) -> list[Row]:
    """A row for each input, in natural order. One that is not done has no figures, whatever its folder holds."""
    rows = []
    for member in sorted(members, key=lambda member: (natural_key(member.title), natural_key(member.region))):
        row = {**vars(member), "title": member.title, "flags": [], "measures": {}, "regions": []}
        if member.status == DONE and (summary := read_summary(output_dir / member.folder)):
            row |= _figures(summary)
        else:
            row |= {"folder": "", "status": WAITING if member.status == DONE else member.status}
        rows.append(row)
    flag_outliers([row for row in rows if row["status"] == DONE])
    return rows


def slide_table(rows: Sequence[Row]) -> bytes:
    columns = _headings([_FIRST_COLUMNS, *(row["measures"] for row in rows)])
    return _with_manifest(columns, [row["measures"] | row for row in rows])


def region_table(rows: Sequence[Row]) -> bytes:
    """A region's `flags` are those of its slide."""
    columns = _headings([_FIRST_REGION_COLUMNS, *(region for row in rows for region in row["regions"]), ["flags"]])
    carried = ("input", "scene", "folder", "flags", "columns")
    return _with_manifest(
        columns, [region | {key: row[key] for key in carried} for row in rows for region in row["regions"]]
    )


def _figures(summary: Summary) -> Row:
    quality, measures = summary.get("quality", {}), summary.get("measures", {})
    return {
        **{name: summary.get(name) for name in ("nuclei", "tissue_mm2", "mpp", "mpp_source")},
        **{name: summary["settings"].get(name) for name in ("model", "normalizer")},
        **{name: quality.get(name) for name in ("ink_mm2", "blur_mm2", "fold_mm2", "tissue_colour_lab")},
        "nuclei_per_mm2": measures.get("nuclei_per_mm2"),
        "flags": list(summary.get("flags", [])),
        "types": summary.get("types", {}),
        "measures": measures,
        "regions": summary.get("regions", []),
    }


def _headings(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _with_manifest(columns: list[str], rows: Sequence[Row]) -> bytes:
    """The manifest's columns come last. One whose heading is taken gets `manifest_` before it."""
    theirs, header = _headings(row["columns"] for row in rows), list(columns)
    for heading in theirs:
        name = heading
        while name in header or (name != heading and name in theirs):
            name = f"manifest_{name}"
        header.append(name)
    cells = (
        ["; ".join(row[name]) if name == "flags" else row.get(name) for name in columns]
        + [row["columns"].get(heading) for heading in theirs]
        for row in rows
    )
    return table_bytes(header, cells, for_excel=True)
