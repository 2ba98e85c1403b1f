"""The table and the page of all results in an output folder, with the slides that stand out."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from stainseg_monai.analysis.outputs.jobs import COHORT_NAMES, read_summary
from stainseg_monai.analysis.outputs.report import ReportSink
from stainseg_monai.core.atomic import locked, remove_partial_files, write_bytes
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.tables import write_table
from stainseg_monai.io.templates import template

COHORT_FORMAT = 1
_COLUMNS = (
    "input",
    "region",
    "folder",
    "status",
    "nuclei",
    "tissue_mm2",
    "nuclei_per_mm2",
    "mpp",
    "ink_mm2",
    "stain_distance",
    "flags",
    "model",
    "normalizer",
    "error",
)
_OPENINGS = {
    "csv": ",".join(_COLUMNS[:5]).encode("utf-8-sig"),
    "html": b"<!doctype html><!-- stainseg cohort -->",
    "json": b'{"cohort_format"',
}
_ODD_STAIN_TIMES_TYPICAL, _ODD_STAIN_AT_LEAST = 3, 10.0
_LITTLE_TISSUE, _PEN_SHARE = 0.2, 0.005

Row = dict[str, Any]
Failure = Mapping[str, str]


def has_cohort(output_dir: Path) -> bool:
    return any(_is_ours(output_dir / f"{name}.json", absent=False) for name in COHORT_NAMES)


def write_cohort(output_dir: Path, outcomes: Mapping[str, Failure | None]) -> Path:
    """`outcomes` has, by source id, None for each input that succeeded. Other runs' failures stay. Returns the page."""
    with locked(output_dir / "cohort.json"):
        paths = _paths(output_dir)
        record = json.loads(paths["json"].read_bytes()) if paths["json"].exists() else {"failures": {}}
        if record.get("cohort_format", 0) > COHORT_FORMAT:
            raise StainsegError(f"{paths['json']}: written by a newer stainseg; upgrade, or name another folder")
        failures = {key: failure for key, failure in {**record["failures"], **outcomes}.items() if failure}
        rows = _rows(output_dir, failures)
        for path in paths.values():
            remove_partial_files(path)
        write_bytes(paths["json"], json.dumps({"cohort_format": COHORT_FORMAT, "failures": failures}).encode())
        cells = [["; ".join(row[name]) if name == "flags" else row.get(name) for name in _COLUMNS] for row in rows]
        write_table(paths["csv"], _COLUMNS, cells, for_excel=True)
        page = template("cohort/cohort.html.j2").render(rows=rows, table=paths["csv"].name)
        write_bytes(paths["html"], page.encode(errors="replace"))
    return paths["html"]


def _is_ours(path: Path, absent: bool = True) -> bool:
    if not path.is_file():
        return absent and not path.exists()
    with path.open("rb") as file:
        return file.read(100).startswith(_OPENINGS[path.suffix[1:]])


def _paths(output_dir: Path) -> dict[str, Path]:
    """A user's own manifest may well be called cohort.csv, and lie here."""
    for name in COHORT_NAMES:
        paths = {suffix: output_dir / f"{name}.{suffix}" for suffix in _OPENINGS}
        if all(map(_is_ours, paths.values())):
            return paths
    raise StainsegError(f"{paths['csv']}: another program changed it or the page beside it; rename them")


def _rows(output_dir: Path, failures: Mapping[str, Failure]) -> list[Row]:
    rows: dict[str, Row] = {}
    for folder in sorted(output_dir.iterdir()):
        if not folder.name.startswith((".partial-", ".replaced-")) and (summary := read_summary(folder)):
            rows[folder.name if summary["source_id"] in rows else summary["source_id"]] = _row(folder, summary)
    # An earlier result of an input that has now failed stays on disk, but its figures may be another image's.
    rows |= {key: {**failure, "status": "failed", "flags": []} for key, failure in failures.items()}
    _flag([row for row in rows.values() if row["status"] == "done"])
    return sorted(rows.values(), key=lambda row: (row["input"], row.get("folder", "")))


def _row(folder: Path, summary: Mapping[str, Any]) -> Row:
    tissue, settings = summary["tissue_mm2"], summary["settings"]
    has_report = (folder / ReportSink.file_name).is_file()
    return {
        **{name: summary[name] for name in ("input", "nuclei", "tissue_mm2", "mpp")},
        **{name: settings.get(name) for name in ("model", "normalizer", "region")},
        **summary.get("quality", {}),
        "status": "done",
        "folder": folder.name,
        "link": f"./{quote(os.fsencode(folder.name))}/{ReportSink.file_name if has_report else 'summary.json'}",
        "nuclei_per_mm2": round(summary["nuclei"] / tissue) if tissue else None,
    }


def _flag(rows: list[Row]) -> None:
    """By medians, which the outliers themselves do not move."""
    stained = [row for row in rows if row.get("is_h_and_e")]
    if len(stained) > 2:
        colours = np.array([row["tissue_colour_lab"] for row in stained])
        for row, distance in zip(stained, np.linalg.norm(colours - np.median(colours, axis=0), axis=1), strict=True):
            row["stain_distance"] = round(float(distance), 1)
    typical_distance = np.median([row.get("stain_distance", 0) for row in stained] or [0])
    typical_tissue = np.median([row["tissue_mm2"] for row in rows if row["tissue_mm2"]] or [0])
    odd_from = max(_ODD_STAIN_AT_LEAST, _ODD_STAIN_TIMES_TYPICAL * typical_distance)
    for row in rows:
        flags = {
            "odd stain": row.get("stain_distance", 0) > odd_from,
            "little tissue": row["tissue_mm2"] <= _LITTLE_TISSUE * typical_tissue,
            "pen": row.get("ink_mm2", 0) > _PEN_SHARE * row["tissue_mm2"],
            "no H&E": not row.get("is_h_and_e", True),
        }
        row["flags"] = [name for name, is_raised in flags.items() if is_raised]
