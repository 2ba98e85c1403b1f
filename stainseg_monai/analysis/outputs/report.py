"""The self-contained HTML report, gathered in fixed memory as the tiles stream past."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from stainseg_monai.analysis.outputs.report_fields import Field, Fields, Outlines
from stainseg_monai.analysis.outputs.report_graphics import (
    data_url,
    density_map,
    histogram,
    scale_bar,
    svg_outlines,
    svg_path_of,
)
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.rows import Rows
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


class _Piece(NamedTuple):
    """A tile's part of the overview. `normalized` is left out where mapping the whole overview's colours will do."""

    place: Box
    raw: np.ndarray
    normalized: np.ndarray | None
    kinds: np.ndarray


class ReportSink(Sink):
    file_name = "report.html"
    needs_rows = True

    def prepare(self) -> None:
        self._scale = min(1.0, _OVERVIEW_SIDE / max(self.bounds.shape))
        side = max(max(self.bounds.shape) / _DENSITY_BINS, _MIN_BIN_UM / self.analysis.pixel_size.mean)
        self._bins = [max(1, round(length / side)) for length in self.bounds.shape]
        self._colours = class_colours(self.analysis.analyzer.spec.types)
        self._restains = self.analysis.analyzer.normalizer.is_generator
        self._shrinks_normalized = self._restains or (self._scale == 1 and bool(self.analysis.stain.colour_map))

    def start(self) -> None:
        self._overview = Box(0, 0, *(max(1, round(side * self._scale)) for side in self.bounds[2:]))
        self._pictures = np.full((1 + self._shrinks_normalized, *self._overview.shape, 3), 255, np.uint8)
        self._kinds = np.zeros(self._overview.shape, np.uint8)
        self._counts = np.zeros(self._bins)
        self._areas = np.zeros((len(self._colours), _BARS), np.int64)
        self._fields = Fields()

    def encode(self, tile: TileResult) -> tuple[_Piece | None, Field | None]:
        place = Box(*(round(edge * self._scale) for edge in tile.interior))
        return self._piece(tile, place) if place.area else None, Field.most_crowded(tile) if len(tile.nuclei) else None

    def add(self, part: tuple[_Piece | None, Field | None], first_id: int) -> None:
        piece, field = part
        if piece:
            place = piece.place.within(self._overview)
            self._pictures[0][place], self._kinds[place] = piece.raw, piece.kinds
            if piece.normalized is not None:
                self._pictures[1][place] = piece.normalized
        if field:
            self._fields.consider(field)

    def encode_rows(self, rows: Rows) -> tuple[Any, ...]:
        """The bins of the density map that these nuclei fall in and how many do, their areas, and their outlines."""
        table, (height, width) = rows.table, self._bins
        down, across = table["y_px"] / self.bounds.height * height, table["x_px"] / self.bounds.width * width
        counts = np.bincount(down.astype(int) * width + across.astype(int))
        bars = rows.nuclei.types.astype(int) * _BARS + np.minimum(table["area_um2"] / _BAR_UM2, _BARS - 1).astype(int)
        areas = np.bincount(bars[~table["on_border"]], minlength=len(self._colours) * _BARS)
        return counts.nonzero()[0], counts[counts > 0], areas.reshape(-1, _BARS), Outlines.of(rows)

    def add_rows(self, part: tuple[Any, ...]) -> None:
        bins, counts, areas, outlines = part
        self._counts.reshape(-1)[bins] += counts
        self._areas += areas
        self._fields.outline(outlines)

    def finish(self, summary: dict[str, Any]) -> None:
        analysis, size = self.analysis, self.analysis.pixel_size
        outlines = np.array(analysis.region.outlines() if analysis.region else [], object)
        pictures = self._as_urls(*self._pictures)
        bin_mm2 = self.bounds.area * size.area / 1e6 / self._counts.size
        page = template("analysis/outputs/report.html.j2").render(
            summary=summary,
            flags={name: FLAGS[name] for name in summary["flags"]},
            colours=self._colours,
            before=pictures["raw"],
            after=pictures["normalized"],
            aspect=self.bounds.width * size.x / (self.bounds.height * size.y),
            scale_bar=scale_bar(self.bounds.width * size.x),
            left_out=self._left_out(summary["quality"]),
            regions=[self._region(*pair) for pair in zip(summary["regions"][:_MAX_REGIONS], outlines, strict=False)],
            region_outlines=self._region_path(shapely.boundary(outlines)) if len(outlines) else "",
            fields=[self._field(field, outlines, pictures) for field in self._fields.chosen],
            density=density_map(self._counts / bin_mm2),
            histogram=histogram(self._areas, _BAR_UM2, self._colours if summary["types"] else {}),
        )
        self.path.write_text(page, encoding="utf-8", errors="replace")

    def _piece(self, tile: TileResult, place: Box) -> _Piece:
        size, grid, interior = np.array(place[2:]) - place[:2], self.analysis.grid, tile.interior
        kinds = tile.cover.kinds[grid.cells(interior).within(grid.cells(tile.window))]
        return _Piece(
            place,
            self._shrunk(tile.raw[interior.within(tile.window)], size),
            self._shrunk(tile.normalized_in(interior), size) if self._shrinks_normalized else None,
            cv2.resize(kinds, size, interpolation=cv2.INTER_NEAREST_EXACT),
        )

    def _shrunk(self, pixels: np.ndarray, size: np.ndarray) -> np.ndarray:
        if self._scale >= 1 / 2:
            return cv2.resize(pixels, size)
        # Averaging a few samples for each pixel looks the same as averaging them all.
        samples = cv2.resize(pixels, (4 if self._scale < 1 / 8 else 2) * size)
        return cv2.resize(samples, size, interpolation=cv2.INTER_AREA)

    def _as_urls(self, raw: np.ndarray, normalized: np.ndarray | None = None) -> dict[str, str | None]:
        """A picture as given and, if the normalizer changes it, as normalized."""
        if normalized is None and (colour_map := self.analysis.stain.colour_map):
            normalized = colour_map(raw)
        return {"raw": data_url(raw), "normalized": None if normalized is None else data_url(normalized)}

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

    def _field(self, field: Field, regions: np.ndarray, pictures: dict[str, str | None]) -> dict[str, Any]:
        """`pictures` are those of the overview, which serve for a field that is the whole image."""
        nuclei = Nuclei.joined(field.nuclei)
        if field.box != self._overview or self._scale < 1:
            restained = self.analysis.normalized(field.box) if self._restains else None
            pictures = self._as_urls(self.analysis.slide.read(field.box), restained)
        return {
            "box": field.box,
            "count": field.count,
            **pictures,
            "outlines": svg_outlines(nuclei, len(self._colours)),
            "regions": svg_path_of(shapely.intersection(shapely.boundary(regions), shapely.box(*field.box)))
            if len(regions)
            else "",
            "scale_bar": scale_bar(field.box.width * self.analysis.pixel_size.x),
        }
