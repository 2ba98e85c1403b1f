"""The self-contained HTML report, gathered in fixed memory as the tiles stream past."""

from typing import Any

import cv2
import numpy as np
import shapely

from stainseg_monai.analysis.outputs.report_fields import Field, Fields
from stainseg_monai.analysis.outputs.report_graphics import data_url, density_map, scale_bar, svg_path, svg_path_of
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import Rows, TileResult
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.templates import template
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.types import as_rgb, class_colours
from stainseg_monai.stain.flags import FLAGS
from stainseg_monai.stain.survey import EXCLUDED

_OVERVIEW_SIDE = 900
_DENSITY_BINS, _MIN_BIN_UM = 110, 16
_BAR_UM2, _BARS = 5, 25
_MAX_REGIONS = 60
_LEFT_OUT_COLOURS = {"ink": "#ffd000", "blur": "#0080ff", "fold": "#00b050"}
_TINT_OPACITY = 110


class ReportSink(Sink):
    file_name = "report.html"
    needs_rows = True

    def start(self) -> None:
        self._scale = min(1.0, _OVERVIEW_SIDE / max(self.bounds.shape))
        self._overview = Box(0, 0, *(max(1, round(side * self._scale)) for side in self.bounds[2:]))
        self._pictures = np.full((2, *self._overview.shape, 3), 255, np.uint8)
        self._kinds = np.zeros(self._overview.shape, np.uint8)
        side = max(max(self.bounds.shape) / _DENSITY_BINS, _MIN_BIN_UM / self.analysis.pixel_size.mean)
        self._counts = np.zeros([max(1, round(length / side)) for length in self.bounds.shape])
        self._colours = class_colours(self.analysis.analyzer.spec.types)
        self._areas = np.zeros((len(self._colours), _BARS), np.int64)
        self._fields = Fields()

    def add_unordered(self, tile: TileResult) -> None:
        place = Box(*(round(edge * self._scale) for edge in tile.interior))
        if not place.area:
            return
        size, part = np.array([place.width, place.height]), place.within(self._overview)
        for picture, pixels in zip(self._pictures, (tile.raw, tile.normalized), strict=True):
            interior = pixels[tile.interior.within(tile.window)]
            if self._scale < 1 / 2:  # averaging a few samples for each pixel looks the same as averaging them all
                interior = cv2.resize(interior, (4 if self._scale < 1 / 8 else 2) * size)
            picture[part] = cv2.resize(
                interior, size, interpolation=cv2.INTER_AREA if self._scale < 1 / 2 else cv2.INTER_LINEAR
            )
        grid = self.analysis.grid
        kinds = tile.cover.kinds[grid.cells(tile.interior).within(grid.cells(tile.window))]
        self._kinds[part] = cv2.resize(kinds, size, interpolation=cv2.INTER_NEAREST_EXACT)

    def add(self, tile: TileResult, first_id: int) -> None:
        if len(tile.nuclei):
            self._fields.consider(tile)

    def add_rows(self, rows: Rows) -> None:
        table, (height, width) = rows.table, self._counts.shape
        bins = table["y_px"] / self.bounds.height * height, table["x_px"] / self.bounds.width * width
        np.add.at(self._counts, tuple(along.astype(int) for along in bins), 1)
        bars, is_whole = np.minimum(table["area_um2"] / _BAR_UM2, _BARS - 1).astype(int), ~table["on_border"]
        np.add.at(self._areas, (rows.nuclei.types[is_whole], bars[is_whole]), 1)
        self._fields.outline(rows)

    def finish(self, summary: dict[str, Any]) -> None:
        analysis, size = self.analysis, self.analysis.pixel_size
        outlines = np.array(analysis.region.outlines() if analysis.region else [], object)
        is_changed = analysis.stain.colour_map is not None or analysis.analyzer.normalizer.is_generator
        bin_mm2 = self.bounds.area * size.area / 1e6 / self._counts.size
        page = template("analysis/outputs/report.html.j2").render(
            summary=summary,
            flags={name: FLAGS[name] for name in summary["flags"]},
            colours=self._colours,
            before=data_url(self._pictures[0]),
            after=data_url(self._pictures[1]) if is_changed else None,
            aspect=self.bounds.width * size.x / (self.bounds.height * size.y),
            scale_bar=scale_bar(self.bounds.width * size.x),
            left_out=self._left_out(summary["quality"]),
            regions=[self._region(*pair) for pair in zip(summary["regions"][:_MAX_REGIONS], outlines, strict=False)],
            region_outlines=self._region_path(shapely.boundary(outlines)),
            fields=[self._field(field, outlines, is_changed) for field in self._fields.chosen],
            density=density_map(self._counts / bin_mm2, self._overview[2:]),
            histogram={
                "counts": self._areas.T.tolist(),
                "top": max(1, self._areas.sum(axis=0).max()),
                "step": _BAR_UM2,
            },
        )
        self.path.write_text(page, encoding="utf-8", errors="replace")

    def _left_out(self, quality: dict[str, Any]) -> dict[str, Any]:
        """The area and colour of each reason for which something was left out, and a picture that tints those areas."""
        areas = {reason: quality[f"{reason}_mm2"] for reason in EXCLUDED if quality[f"{reason}_mm2"]}
        tints = np.zeros((256, 4), np.uint8)
        for reason in areas:
            tints[EXCLUDED[reason]] = [*as_rgb(_LEFT_OUT_COLOURS[reason]), _TINT_OPACITY]
        return {"areas": areas, "colours": _LEFT_OUT_COLOURS, "tint": data_url(tints[self._kinds]) if areas else None}

    def _region_path(self, boundaries: Any) -> str:
        return svg_path_of(shapely.simplify(boundaries, 0.5 / self._scale))

    def _region(self, row: dict[str, Any], outline: shapely.Geometry) -> dict[str, Any]:
        corners = shapely.get_coordinates(outline).clip(self.bounds[:2], self.bounds[2:])
        x, y = corners[corners.sum(axis=1).argmin()]  # the name hangs from the corner that is furthest up and left
        return {"row": row, "path": self._region_path(outline.boundary), "x": x, "y": y}

    def _field(self, field: Field, regions: np.ndarray, is_changed: bool) -> dict[str, Any]:
        nuclei = Nuclei.joined(field.nuclei)
        return {
            "box": field.box,
            "count": field.count,
            "raw": data_url(field.raw),
            "normalized": data_url(field.normalized) if is_changed else None,
            "outlines": [svg_path(nuclei.chosen(nuclei.types == n).closed_rings()) for n in range(len(self._colours))],
            "regions": svg_path_of(shapely.intersection(shapely.boundary(regions), shapely.box(*field.box))),
            "scale_bar": scale_bar(field.box.width * self.analysis.pixel_size.x),
        }
