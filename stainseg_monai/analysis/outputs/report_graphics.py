"""Pictures and SVG for the report, which holds them all within itself."""

import base64
from functools import cache
from typing import Any

import cv2
import imagecodecs
import numpy as np
import orjson
import shapely
from markupsafe import Markup, escape

from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.ring_text import ring_texts

_UNTYPED_COLOUR = "#6b4ea3"
_MIN_DENSITY_SCALE = 500
_DENSITY_ZOOM, _MIN_DENSITY_SIDE = 5, 64


def data_url(pixels: np.ndarray) -> Markup:
    """RGB pixels as JPEG, or RGBA pixels as PNG."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.shape[2] == 4:
        return Markup("data:image/png;base64," + base64.b64encode(imagecodecs.png_encode(pixels)).decode())
    return Markup("data:image/jpeg;base64," + base64.b64encode(imagecodecs.jpeg8_encode(pixels, level=88)).decode())


def svg_outlines(nuclei: Nuclei, types: int) -> list[Markup]:
    """For each type, the path through its nuclei's outlines."""
    rings = np.array(ring_texts(nuclei), object)
    paths = (b"M".join([b"", *rings[nuclei.types == index]]) for index in range(types))
    return [Markup(path.translate(None, b"[]").decode()) for path in paths]


def svg_path_of(lines: shapely.Geometry) -> Markup:
    arrays = [shapely.get_coordinates(line).round(1) for line in shapely.get_parts(lines) if not line.is_empty]
    points = orjson.dumps(arrays, option=orjson.OPT_SERIALIZE_NUMPY)
    return Markup(points.replace(b"[[", b"M").translate(None, b"[]").replace(b",M", b"M").decode())


def histogram(counts: np.ndarray, step_um2: int, colours: dict[str, str]) -> Markup:
    """The scale and the stacked bars for T×B counts of each type. Without `colours`, the one row has no type."""
    top, stacks = max(1, int(counts.sum(axis=0).max())), counts.T.tolist()
    types = [(escape(name), escape(colour)) for name, colour in (colours or {"nuclei": _UNTYPED_COLOUR}).items()]
    parts = [
        f'<path d="M62 {y}h450" stroke="#ddd9e4"/><text x="56" y="{y + 4}" text-anchor="end">{top * share:,.0f}</text>'
        for share, y in ((0, 250), (0.5, 135), (1, 20))
    ]
    for place, stack in enumerate(stacks):
        x, y, area = 62 + 18 * place, 250.0, place * step_um2
        for (name, colour), count in zip(types, stack, strict=False):
            if height := 230 * count / top:
                title = f"<title>{name}: {count} from {area} µm²</title>"
                parts.append(f'<path fill="{colour}" d="M{x + 1} {y:.1f}h16v-{height:.1f}h-16z">{title}</path>')
                y -= height
        if place % 4 == 0:
            parts.append(f'<text x="{x}" y="267" text-anchor="middle">{area}{"+" * (place == len(stacks) - 1)}</text>')
    return Markup("".join(parts))


def scale_bar(width_um: float) -> dict[str, Any]:
    """A round length near a fifth of the picture's width."""
    power = 10 ** np.floor(np.log10(width_um / 4))
    length = max(step * power for step in (1, 2, 5) if step * power <= width_um / 4 * 1.001)
    label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    return {"percent": 100 * length / width_um, "label": label}


def density_map(per_mm2: np.ndarray) -> dict[str, Any]:
    """A picture, the density at the top of its scale, and that scale's colours."""
    density = cv2.GaussianBlur(per_mm2, (0, 0), 1.0)
    top = max(1, int(np.ceil(density.max() / _MIN_DENSITY_SCALE))) * _MIN_DENSITY_SCALE
    zoom = max(_DENSITY_ZOOM, _MIN_DENSITY_SIDE / max(density.shape))  # the browser does the rest
    levels = cv2.resize(density / top, None, fx=zoom, fy=zoom)
    colours = _viridis().take(cv2.convertScaleAbs(levels, alpha=255), axis=0)
    return {"image": data_url(colours), "top": top, "ramp": _ramp()}


@cache
def _viridis() -> np.ndarray:
    """256×3 RGB colours."""
    return cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS).reshape(-1, 3)[:, ::-1].copy()


@cache
def _ramp() -> str:
    return ",".join(f"#{bytes(rgb).hex()}" for rgb in _viridis()[np.linspace(0, 255, 9).astype(int)])
