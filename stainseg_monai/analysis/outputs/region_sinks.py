"""The measures of each region and of the whole slide: in the summary, and as `regions.csv`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
import shapely

from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.region_areas import AreaSamples
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.rows import Rows
from stainseg_monai.analysis.tiling import Tile
from stainseg_monai.core.spool import Spool
from stainseg_monai.io.tables import table_bytes
from stainseg_monai.nuclei.types import EPITHELIAL, IMMUNE

WHOLE_SLIDE = "whole slide"
_QUARTILE_COLUMNS = ("area_um2", "eccentricity", "solidity", "circularity", "hematoxylin")
_QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}


def _ratio(part: float, whole: float, decimals: int) -> float | None:
    return round(float(part / whole), decimals) if whole else None


def _quartiles(values: np.ndarray) -> list[float | None]:
    """As `np.quantile` has them, whose overhead would show on small images. It sorts `values` in place."""
    if not len(values):
        return [None] * len(_QUARTILES)
    values.sort()
    places = (divmod(share * (len(values) - 1), 1) for share in _QUARTILES.values())
    pairs = ((values[int(below) : int(below) + 2].tolist(), part) for below, part in places)
    return [round(pair[0] + part * (pair[-1] - pair[0]), 3) for pair, part in pairs]


class _GroupSums(NamedTuple):
    """What one tile's nuclei add to a group. `whole_nuclei` holds the quartiles' columns for those off the border."""

    group: int
    counts: np.ndarray
    on_border: int
    epithelial_in_contact: int
    whole_nuclei: np.ndarray


class MeasuresSink(Sink):
    """Part of every run. It writes no file, but adds `types`, `measures` and `regions` to the summary.

    Group 0 is all that was analysed, and group 1 + n is part n of the region.
    """

    file_name = ""
    needs_every_tile = False
    needs_rows = True

    def prepare(self) -> None:
        self._types, self._region = self.analysis.analyzer.spec.types, self.analysis.region

    def start(self) -> None:
        groups = 1 + len(self._region.parts if self._region else ())
        self._counts = np.zeros((groups, max(len(self._types), 1)), np.int64)
        self._tissue_mm2 = np.zeros(groups)
        self._on_border, self._epithelial_in_contact = np.zeros((2, groups), np.int64)
        self._whole_nuclei = Spool(self.path)

    def encode(self, tile: TileResult) -> np.ndarray:
        """The tile's mm² of tissue in each group, up to the last that has any."""
        if not (self._region and tile.cover.tissue_mm2):
            return np.array([tile.cover.tissue_mm2])
        samples = AreaSamples.of(Tile(tile.interior, tile.window), self.analysis.grid, self._region)
        mm2 = samples.pixels * tile.cover.tissue.ravel()[samples.cells] * (tile.pixel_size.area / 1e6)
        points, parts = self._region.membership(samples.x, samples.y)
        return np.append(tile.cover.tissue_mm2, np.bincount(parts, mm2[points]))

    def add(self, tissue_mm2: np.ndarray, first_id: int) -> None:
        self._tissue_mm2[: len(tissue_mm2)] += tissue_mm2

    def encode_rows(self, rows: Rows) -> list[_GroupSums]:
        table, sums = rows.table, []
        values = np.array([table[name] for name in _QUARTILE_COLUMNS], np.float32)
        is_epithelial = np.array([name == EPITHELIAL for name in self._types or [""]])
        in_contact = rows.has_immune_contact & is_epithelial[rows.nuclei.types]
        for group, members in self._groups(rows):
            on_border = table["on_border"][members]
            counts = np.bincount(rows.nuclei.types[members], minlength=len(is_epithelial))
            whole_nuclei = values.take(members[~on_border], axis=1)
            sums.append(_GroupSums(group, counts, int(on_border.sum()), int(in_contact[members].sum()), whole_nuclei))
        return sums

    def add_rows(self, part: list[_GroupSums]) -> None:
        for sums in part:
            self._counts[sums.group] += sums.counts
            self._on_border[sums.group] += sums.on_border
            self._epithelial_in_contact[sums.group] += sums.epithelial_in_contact
            self._whole_nuclei.append(sums.group, sums.whole_nuclei)

    def finish(self, summary: dict[str, Any]) -> None:
        summary["types"] = dict(zip(self._types, self._counts[0].tolist(), strict=False))
        summary["measures"] = self._measures(0)
        summary["regions"] = [{"region": WHOLE_SLIDE, "class": "", **summary["measures"]}]
        if self._region:
            parts = enumerate(self._region.parts, start=1)
            summary["regions"] = [{"region": p.name, "class": p.class_name, **self._measures(n)} for n, p in parts]

    def close(self) -> None:
        self._whole_nuclei.close()

    def _groups(self, rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
        """Each group that has any of these nuclei, with their indices."""
        yield 0, np.arange(len(rows.nuclei))
        if self._region:
            members, parts = self._region.membership(rows.table["x_px"], rows.table["y_px"])
            yield from ((part + 1, members[parts == part]) for part in np.unique(parts).tolist())

    def _measures(self, group: int) -> dict[str, Any]:
        nuclei, tissue_mm2 = int(self._counts[group].sum()), self._tissue_mm2[group]
        counts = dict(zip(self._types, self._counts[group].tolist(), strict=False))
        measures = {
            "nuclei": nuclei,
            "tissue_mm2": round(float(tissue_mm2), 6),
            "nuclei_per_mm2": _ratio(nuclei, tissue_mm2, 1),
            "nuclei_on_border": int(self._on_border[group]),
        }
        for name, count in counts.items():
            measures |= {f"{name}_nuclei": count, f"{name}_per_mm2": _ratio(count, tissue_mm2, 1)}
        if IMMUNE in counts:
            measures["immune_share"] = _ratio(counts[IMMUNE], nuclei, 4)
        if IMMUNE in counts and EPITHELIAL in counts:
            measures["epithelial_near_immune_share"] = _ratio(self._epithelial_in_contact[group], counts[EPITHELIAL], 4)
        for index, column in enumerate(_QUARTILE_COLUMNS):
            found = _quartiles(self._whole_nuclei.column(group, index))
            measures |= {f"{column}_{name}": value for name, value in zip(_QUARTILES, found, strict=True)}
        return measures


class RegionTableSink(Sink):
    file_name = "regions.csv"
    needs_every_tile = False

    def finish(self, summary: dict[str, Any]) -> None:
        rows = summary["regions"]
        self.path.write_bytes(table_bytes(list(rows[0]), (list(row.values()) for row in rows)))


class RegionOutlinesSink(Sink):
    """The regions as they were analysed, under the names that the tables give them, in level-0 pixels."""

    file_name = "regions.geojson"
    needs_every_tile = False

    def finish(self, summary: dict[str, Any]) -> None:
        region = self.analysis.region
        features = [
            {
                "type": "Feature",
                "geometry": orjson.Fragment(shapely.to_geojson(outline)),
                "properties": {"objectType": "annotation", "name": part.name}
                | ({"classification": {"name": part.class_name}} if part.class_name else {}),
            }
            for part, outline in (zip(region.parts, region.outlines(), strict=True) if region else ())
        ]
        self.path.write_bytes(orjson.dumps({"type": "FeatureCollection", "features": features}))
