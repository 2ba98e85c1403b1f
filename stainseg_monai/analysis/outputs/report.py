"""The self-contained HTML report, gathered in fixed memory as the tiles stream past."""

import base64
from dataclasses import dataclass
from typing import Any

import cv2
import imagecodecs
import numpy as np
import orjson

from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.templates import template

_OVERVIEW_SIDE = 900
_CLOSE_UP_MICRONS = 130
_CLOSE_UPS = 3
_DENSITY_BINS, _MIN_BIN_MICRONS = 110, 16
_AREA_STEP, _AREA_BINS, _BINS_PER_BAR = 0.25, 4000, 20
_BARS = 24


def _data_url(rgb: np.ndarray) -> str:
    encoded = imagecodecs.jpeg8_encode(np.ascontiguousarray(rgb), level=88)
    return "data:image/jpeg;base64," + base64.b64encode(encoded).decode()


def _svg_path(rings: list[np.ndarray]) -> str:
    points = orjson.dumps(rings, option=orjson.OPT_SERIALIZE_NUMPY)
    return points.replace(b"[[", b"M").translate(None, b"[]").replace(b",M", b"M").decode()


def _scale_bar(width_um: float) -> dict[str, Any]:
    """A round length near a fifth of the picture's width."""
    power = 10 ** np.floor(np.log10(width_um / 4))
    length = max(step * power for step in (1, 2, 5) if step * power <= width_um / 4 * 1.001)
    return {
        "percent": 100 * length / width_um,
        "label": f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm",
    }


@dataclass
class _CloseUp:
    box: Box
    count: int
    raw: np.ndarray
    normalized: np.ndarray
    rings: list[np.ndarray]


class ReportSink(Sink):
    file_name = "report.html"

    def start(self) -> None:
        self._scale = min(1.0, _OVERVIEW_SIDE / max(self.bounds.shape))
        height, width = (max(1, round(side * self._scale)) for side in self.bounds.shape)
        self._overviews = np.full((2, height, width, 3), 255, np.uint8)
        side = max(max(self.bounds.shape) / _DENSITY_BINS, _MIN_BIN_MICRONS / self.analysis.pixel_size.mean)
        self._counts = np.zeros([max(1, round(length / side)) for length in self.bounds.shape])
        self._areas = np.zeros(_AREA_BINS, np.int64)
        self._close_ups: list[_CloseUp] = []

    def add_unordered(self, tile: TileResult) -> None:
        _ = tile.table
        whole = Box(0, 0, *self._overviews.shape[2:0:-1])
        place = Box(*(round(edge * self._scale) for edge in tile.interior))
        if not place.area:
            return
        for overview, pixels in zip(self._overviews, (tile.raw, tile.normalized), strict=True):
            # Averaging a few samples for each pixel looks the same as averaging them all.
            interior, size = pixels[tile.interior.within(tile.window)], np.array([place.width, place.height])
            if self._scale < 1 / 2:
                interior = cv2.resize(
                    interior, (4 if self._scale < 1 / 8 else 2) * size, interpolation=cv2.INTER_LINEAR
                )
            interpolation = cv2.INTER_AREA if self._scale < 1 / 2 else cv2.INTER_LINEAR
            overview[place.within(whole)] = cv2.resize(interior, size, interpolation=interpolation)

    def add(self, tile: TileResult, first_id: int) -> None:
        if not len(tile.nuclei):
            return
        x, y = tile.table["x_px"], tile.table["y_px"]
        rows, columns = self._counts.shape
        np.add.at(
            self._counts,
            ((y / self.bounds.height * rows).astype(int), (x / self.bounds.width * columns).astype(int)),
            1,
        )
        np.add.at(self._areas, np.minimum(tile.table["area_um2"] / _AREA_STEP, _AREA_BINS - 1).astype(int), 1)
        self._consider_close_up(tile, x, y)

    def finish(self, summary: dict[str, Any]) -> None:
        size = self.analysis.pixel_size
        page = template("analysis/outputs/report.html.j2").render(
            summary=summary,
            median_area=(np.searchsorted(np.cumsum(self._areas), summary["nuclei"] / 2) + 0.5) * _AREA_STEP,
            before=_data_url(self._overviews[0]),
            after=_data_url(self._overviews[1]),
            aspect=self.bounds.width * size.x / (self.bounds.height * size.y),
            scale_bar=_scale_bar(self.bounds.width * size.x),
            close_ups=[self._describe(close_up) for close_up in self._close_ups],
            density=self._density_map(),
            histogram=self._histogram(),
        )
        self.path.write_text(page, encoding="utf-8", errors="replace")

    def _consider_close_up(self, tile: TileResult, x: np.ndarray, y: np.ndarray) -> None:
        """Keep the most crowded fields, one a tile."""
        width, height = np.minimum(np.divide(_CLOSE_UP_MICRONS, tile.pixel_size), tile.interior.shape[::-1]).astype(int)
        some = slice(None, None, max(1, len(x) // 16))
        lefts = (x[some] - width / 2).clip(tile.interior.left, tile.interior.right - width).astype(int)[:, None]
        tops = (y[some] - height / 2).clip(tile.interior.top, tile.interior.bottom - height).astype(int)[:, None]
        inside = (x >= lefts) & (x < lefts + width) & (y >= tops) & (y < tops + height)
        best = inside.sum(axis=1).argmax()
        count, left, top = int(inside[best].sum()), int(lefts[best, 0]), int(tops[best, 0])
        if len(self._close_ups) == _CLOSE_UPS and count <= self._close_ups[-1].count:
            return
        box = Box(left, top, left + int(width), top + int(height))
        rings = tile.nuclei.closed_rings()
        near = np.flatnonzero((abs(x - left - width / 2) < 0.6 * width) & (abs(y - top - height / 2) < 0.6 * height))
        raw, normalized = (pixels[box.within(tile.window)].copy() for pixels in (tile.raw, tile.normalized))
        self._close_ups.append(_CloseUp(box, count, raw, normalized, [rings[index] - box[:2] for index in near]))
        self._close_ups = sorted(self._close_ups, key=lambda close_up: -close_up.count)[:_CLOSE_UPS]

    def _describe(self, close_up: _CloseUp) -> dict[str, Any]:
        return {
            "box": close_up.box,
            "count": close_up.count,
            "raw": _data_url(close_up.raw),
            "normalized": _data_url(close_up.normalized),
            "path": _svg_path(close_up.rings),
            "scale_bar": _scale_bar(close_up.box.width * self.analysis.pixel_size.x),
        }

    def _density_map(self) -> dict[str, Any]:
        bin_mm2 = self.bounds.area * self.analysis.pixel_size.area / 1e6 / self._counts.size
        density = cv2.GaussianBlur(self._counts / bin_mm2, (0, 0), 1.0)
        top = max(500, int(np.ceil(density.max() / 500) * 500))
        levels = cv2.resize(density / top, self._overviews.shape[2:0:-1], interpolation=cv2.INTER_LINEAR)
        colours = cv2.applyColorMap(np.rint(levels * 255).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1]
        ramp = cv2.applyColorMap(np.linspace(0, 255, 9).astype(np.uint8), cv2.COLORMAP_VIRIDIS).reshape(-1, 3)
        return {"image": _data_url(colours), "top": top, "ramp": ",".join(f"#{bytes(bgr[::-1]).hex()}" for bgr in ramp)}

    def _histogram(self) -> dict[str, Any]:
        bars = np.add.reduceat(self._areas, np.arange(_BARS + 1) * _BINS_PER_BAR)
        top, step = max(1, int(bars.max())), _AREA_STEP * _BINS_PER_BAR
        shapes = (
            f'<path d="M{63 + 18 * place} 250h16v-{230 * count / top:.1f}h-16z">'
            f"<title>{count} nuclei from {place * step:g} µm²</title></path>"
            for place, count in enumerate(bars.tolist())
        )
        return {"bars": "".join(shapes), "top": top, "step": step, "last": _BARS}
