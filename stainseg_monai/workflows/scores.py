"""Tables of scores, for the terminal and for files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from stainseg_monai.core.ownership import Guard, opens_with
from stainseg_monai.io.tables import as_columns, table_bytes

Table = tuple[list[str], list[list[Any]]]

_is_from_0_2 = opens_with(
    b"image,f1,miou,aji,pq\r", b"image,rmse,psnr,ssim\r", b"image,edges,", b'{\n  "images": [\n    {\n      "image": '
)


def mean_scores(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(rows)
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def scores_guard(inputs: Iterable[str | Path | None]) -> Guard:
    """Saving scores replaces only earlier scores, and never one of the `inputs`."""
    return Guard(inputs, _is_from_0_2)


class Scores:
    """Rows of (image name, scores), and their `overall` scores, which by default are the means over images.

    `inputs` are the files that were read, which `save` will not replace.
    """

    def __init__(
        self,
        rows: list[tuple[str, dict[str, float]]],
        overall: dict[str, float] | None = None,
        inputs: Iterable[Path] = (),
    ) -> None:
        self.rows, self.inputs = rows, list(inputs)
        self.overall = mean_scores(scores for _, scores in rows) if overall is None else overall

    def __str__(self) -> str:
        return "\n\n".join(as_columns(*table) for table in self.shown_tables())

    def table(self) -> Table:
        rows = [*self.rows, ("overall", self.overall)]
        return ["image", *self.overall], [[name, *(cell(row.get(key)) for key in self.overall)] for name, row in rows]

    def confusion_table(self) -> Table | None:
        return None

    def shown_tables(self) -> list[Table]:
        return list(filter(None, (self.table(), self.confusion_table())))

    def as_dict(self) -> dict[str, Any]:
        return {"images": [{"image": name, **scores} for name, scores in self.rows], "overall": self.overall}

    def save(self, path: str | Path, guard: Guard | None = None) -> None:
        """As JSON if the name says so. Otherwise as CSV, with any confusion table in `NAME.confusion.csv`."""
        path, guard = Path(path), guard or scores_guard(self.inputs)
        if path.suffix.lower() == ".json":
            strict = json.loads(json.dumps(self.as_dict()), parse_constant=lambda _: None)  # JSON has no infinity
            guard.write(path, json.dumps(strict, indent=2).encode())
            return
        beside = path.with_name(f"{path.stem}.confusion.csv")
        guard.write(path, table_bytes(*self.table()))
        if confusion := self.confusion_table():
            guard.write(beside, table_bytes(*confusion))
        else:
            guard.remove(beside)


def cell(score: float | None) -> float | str:
    """A score that is not defined is left empty."""
    return "" if score is None or np.isnan(score) else score
